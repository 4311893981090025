// Compiled before a twin, in which every floating type holds a double.
//
// Integers keep their values: `sizeof(float)` is still 4, and a stride in bytes is still that stride.
// What grows is the byte itself. A pointer to floats that is cast to `char*` or `int4*` points to
// a Carrier, which is as many times larger as the floats are. KP_DOUBLE is that factor for `double`:
// 2 if it stands for float, 1 if for itself, 0 if the kernel has buffers of both.

#define KP_REFUSE(reason) asm volatile("// kernpatch: no twin " reason)
#define KP_BITS KP_REFUSE("it reads the bits of a floating-point value")

namespace _kp {
template <class T, class = typename T::kp_twin> KP_FN bool is_twin(int) { return true; }
template <class T> KP_FN bool is_twin(long) { return false; }
template <class T> constexpr bool twin = is_twin<plain<T>>(0);
template <class T> constexpr bool number = floating<T> || integral<T> || __is_enum(T);
struct Float16;
struct BFloat16;
struct Other {};  // in `is_same<T, double>`, so that float does not pass for double

#define KP_SAME(Name) template <class T, only<same<T, Name>> = 0>
#define KP_OPERATOR(Name, op) \
  KP_SAME(Name) friend KP_FN Name operator op(T a, T b) { return Name(a.value op b.value); } \
  KP_FN Name& operator op##=(double b) { return value op##= b, *this; } \
  __device__ void operator op##=(double b) volatile { value = value op b; }
#define KP_HALF(Name) \
  struct Name { \
    using kp_twin = void; \
    double value; \
    Name() = default; \
    template <class T, only<!same<T, Name>> = 0, class = decltype(static_cast<double>(*(T*)0))> \
    KP_FN Name(T from) : value(static_cast<double>(from)) {} \
    template <class Raw, class = decltype(Raw::x), only<sizeof(Raw) == 2> = 0, class = typename Narrow<Raw>::type> \
    __device__ Name(Raw raw, int = 0) : value(float(typename Narrow<Raw>::type(raw))) {} \
    KP_SAME(Name) __device__ Name(const volatile T& from) : value(from.value) {} \
    KP_SAME(Name) __device__ void operator=(T from) volatile { value = from.value; } \
    KP_FN operator double() const { return value; } \
    __device__ operator double() const volatile { return value; } \
    KP_FN Name operator-() const { return Name(-value); } \
    KP_OPERATOR(Name, +) KP_OPERATOR(Name, -) KP_OPERATOR(Name, *) KP_OPERATOR(Name, /) \
  };
template <class Raw> struct Narrow {};
#ifdef __CUDA_FP16_TYPES_EXIST__
template <> struct Narrow<__half_raw> { using type = __half; };
template <> struct Narrow<__half2> { using lane = Float16; };
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
template <> struct Narrow<__nv_bfloat16_raw> { using type = __nv_bfloat16; };
template <> struct Narrow<__nv_bfloat162> { using lane = BFloat16; };
#endif
KP_HALF(Float16)
KP_HALF(BFloat16)
KP_LIMITS_float16(Float16)
KP_LIMITS_bfloat16(BFloat16)
KP_DOUBLE_LIMITS(double)

template <class H> struct Pair {
  using kp_twin = void;
  H x, y;
#define KP_PAIRED(op) \
  friend KP_FN Pair operator op(Pair a, Pair b) { return {a.x op b.x, a.y op b.y}; } \
  friend KP_FN Pair& operator op##=(Pair& a, Pair b) { return a = a op b; }
  KP_PAIRED(+) KP_PAIRED(-) KP_PAIRED(*) KP_PAIRED(/)
  friend KP_FN Pair operator-(Pair a) { return {-a.x, -a.y}; }
  Pair() = default;
  KP_FN Pair(H x, H y) : x(x), y(y) {}
  template <class P, only<same<typename Narrow<P>::lane, H>> = 0>
  __device__ Pair(const P& from) : x(float(from.x)), y(float(from.y)) {}
};
struct Float1 { using kp_twin = void; double x; };
struct Float2 { using kp_twin = void; double x, y; };
struct Float3 { using kp_twin = void; double x, y, z; };
struct Float4 { using kp_twin = void; double x, y, z, w; };

// A `B` that only moves floating-point data around. Zero is the one value that means the same in both.
template <class B, int Bytes, int Scale, bool Pool>
struct alignas(alignof(B) * Scale < 8 ? alignof(B) * Scale : 8) Carrier {
  using kp_twin = void;
  using Word = pick<Bytes * Scale % 8 == 0, unsigned long long, char>;
  Word words[Bytes * Scale / sizeof(Word)];
  Carrier() = default;
  __device__ Carrier(const B& from) : words() {
    for (int i = 0; i < int(sizeof(B)); ++i)
      if (((const char*)&from)[i]) KP_BITS;
  }
  __device__ operator B() const { KP_BITS; return B(); }
};

// How many times larger a type is than in the kernel itself; 0 if its parts differ.
struct Scales {
  int common = -1;
  template <class M> KP_FN void field(const char*, unsigned long, Tag<M>) {
    const int one = of(Tag<plain<M>>());
    common = common < 0 || common == one ? one : 0;
  }
  template <class T, unsigned long N> static KP_FN int of(Tag<T[N]>) { return of(Tag<plain<T>>()); }
  template <class B, int Bytes, int S, bool P> static KP_FN int of(Tag<Carrier<B, Bytes, S, P>>) { return S; }
  template <class T> static KP_FN int of(Tag<T>) {
    if constexpr (among<T, Float16, BFloat16>) return 4;
    else if constexpr (among<T, Float1, Float2, Float3, Float4>) return 2;
    else if constexpr (among<T, double2, double3>) return 1;
    else if constexpr (same<T, double>) return KP_DOUBLE;
    else if constexpr (__is_class(T) || __is_union(T)) {
      Scales scales;
      Fields::visit<T>(scales);
      return scales.common < 0 ? 1 : scales.common;
    } else return 1;
  }
};
template <class T> struct Bare { using type = plain<T>; };
template <class T> struct Bare<T&> { using type = plain<T>; };
template <class T> constexpr int scale = Scales::of(Tag<typename Bare<T>::type>());
template <class T> constexpr unsigned long size = sizeof(T) / (scale<T> ? scale<T> : 1);
template <class B, int Scale, bool Pool = false>
using carrier = pick<(Scale > scale<B>), Carrier<B, size<B>, Scale ? Scale : 1, Pool>, B>;

template <class T> struct Carried { using type = T; static constexpr bool pool = false; };
template <class B, int Bytes, int S, bool P> struct Carried<Carrier<B, Bytes, S, P>> {
  using type = B;
  static constexpr bool pool = P;
};
template <class T> constexpr bool is_vector =
    among<T, int2, int4, uint2, uint4, Float2, Float4, double2, longlong2, ulonglong2>;
template <class T> constexpr bool is_byte = among<T, char, signed char, unsigned char>;
template <class Like, class T> using like = pick<same<Like, const Like>, const T, T>;

enum Origin { anywhere, shared_offset, shared };
template <class To, Origin From = anywhere, class S> __device__ auto cast_pointer(S* p) {
  using D = typename Carried<plain<To>>::type;
  constexpr bool pool = Carried<plain<S>>::pool;
  if constexpr (among<To, void, plain<S>>) return (To*)p;
  else if constexpr (among<S, void>) {
    if constexpr (scale<To> != 1 || !KP_UNTYPED)
      KP_REFUSE("it casts an untyped pointer, whose data cannot be widened");
    return (To*)p;
  } else if constexpr (pool && is_byte<D>) return (like<To, carrier<D, scale<S>, true>>*)p;
  else if constexpr (pool && (scale<To> != 1 || !is_vector<D>)) return (To*)p;
  else if constexpr (scale<S> == scale<To> && scale<S> != 0) return (To*)p;
  else if constexpr (From != anywhere && !is_vector<D> && !is_byte<D> &&
                     (scale<To> < scale<S> || From == shared_offset))
    return (To*)p;
  else if constexpr (scale<S> > scale<To> && scale<To> != 0 && !pool) return (like<To, carrier<D, scale<S>>>*)p;
  else {
    KP_REFUSE("it views the same memory as types of different widths");
    return (To*)p;
  }
}
template <class To, Origin From = anywhere, class S> __device__ auto cast_pointer(S value, long = 0) {
  if constexpr (integral<S> && scale<To> != 1) KP_REFUSE("it makes a pointer from an integer");
  return (To*)value;
}
template <class To> struct Cast {
  template <Origin, class S> static __device__ To of(S&& value) { return (To)value; }
};
template <class To> struct Cast<To*> {
  template <Origin From, class S> static __device__ auto of(S value) { return cast_pointer<To, From>(value); }
};
template <class To> struct Cast<To* const> : Cast<To*> {};
template <class To> struct Cast<To* __restrict__> : Cast<To*> {};
template <class To> struct Cast<To&> {
  template <Origin From, class S> static __device__ auto& of(S&& value) { return *cast_pointer<To, From>(&value); }
};

template <class T, class S> __device__ void* copy(T* to, const S* from, unsigned long bytes) {
  if constexpr (among<T, void> || among<S, void>) {
    KP_REFUSE("it copies untyped memory");
    return to;
  } else {
    if constexpr (scale<T> != scale<S> || (scale<T> == 0 && !among<T, S>)) KP_BITS;
    return memcpy((void*)to, (const void*)from, bytes * (scale<T> ? scale<T> : 1));
  }
}
template <class T> __device__ void* fill(T* to, int value, unsigned long bytes) {
  if constexpr (among<T, void>) {
    KP_REFUSE("it fills untyped memory");
    return to;
  } else {
    if (value && scale<T> != 1) KP_BITS;
    return memset((void*)to, value, bytes * (scale<T> ? scale<T> : 1));
  }
}

template <class T> __device__ T* aligned(T* pointer, int) { return pointer; }
template <class T> __device__ double argument(T value) { return value; }
template <class T> __device__ T* argument(T* pointer) { return pointer; }
template <class T, class F> __device__ T by_words(T value, F move) {
  for (int i = 0; i < int(sizeof(T) / 8); ++i) ((double*)&value)[i] = move(((double*)&value)[i]);
  return value;
}
}  // namespace _kp

// As templates, these give way to a project's own overloads.
#define KP_TWIN template <class T, _kp::only<_kp::twin<T>> = 0> __device__
#define KP_LOAD(name) KP_TWIN T name(const T* p) { return *p; }
#define KP_STORE(name) \
  template <class T, class V, _kp::only<_kp::twin<T>> = 0> __device__ void name(T* p, V v) { *p = v; }
#define KP_SHUFFLE(name) \
  KP_TWIN T name(unsigned mask, T value, int lane, int width = 32) { \
    return _kp::by_words(value, [=](double word) { return name(mask, word, lane, width); }); \
  }
KP_LOAD(__ldg) KP_LOAD(__ldcs) KP_LOAD(__ldca) KP_LOAD(__ldcg) KP_LOAD(__ldlu) KP_LOAD(__ldcv)
KP_STORE(__stcs) KP_STORE(__stcg) KP_STORE(__stwb) KP_STORE(__stwt)
KP_SHUFFLE(__shfl_sync) KP_SHUFFLE(__shfl_xor_sync) KP_SHUFFLE(__shfl_down_sync) KP_SHUFFLE(__shfl_up_sync)
KP_TWIN T atomicAdd(T* p, _kp::plain<T> value) {
  double* at = (double*)p;
  return _kp::by_words(value, [&](double word) { return atomicAdd(at++, word); });
}
// A counter that is kept in a buffer of floats. The float with the counter's bits fits a double exactly.
#define KP_COUNTER(name, next) \
  template <class B, class V, _kp::only<_kp::integral<B>> = 0> \
  __device__ B name(_kp::Carrier<B, 4, 2, false>* p, V value) { \
    unsigned long long seen = 0, expected; \
    B old; \
    do { \
      expected = seen; \
      old = __float_as_uint(__double2float_rz(__longlong_as_double(seen))); \
      seen = atomicCAS(p->words, expected, __double_as_longlong(__uint_as_float(next))); \
    } while (seen != expected); \
    return old; \
  }
KP_COUNTER(atomicAdd, old + value)
KP_COUNTER(atomicInc, old >= B(value) ? 0 : old + 1)
template <class T, _kp::only<_kp::same<T, double>> = 0> __device__ T atomicExch(T* p, _kp::plain<T> value) {
  return __longlong_as_double(atomicExch((unsigned long long*)p, __double_as_longlong(value)));
}
