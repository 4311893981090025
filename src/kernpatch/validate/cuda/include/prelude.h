// Compiled before every kernel: a few traits, and a description of its parameters that the compiler writes.

#ifdef __CUDACC_RTC__
#define KP_OFFSET(T, member) __INTADDR__(&((T*)0)->member)
#else
#define KP_OFFSET(T, member) __builtin_offsetof(T, member)
#endif
#define KP_FN __host__ __device__ constexpr

namespace _kp {
#if !defined(__CUDACC_RTC__) || __CUDACC_VER_MAJOR__ >= 13
KP_FN float infinity() { return __builtin_bit_cast(float, 0x7f800000); }
KP_FN float nan() { return __builtin_bit_cast(float, 0x7fc00000); }
#else
__device__ inline float infinity() { return __int_as_float(0x7f800000); }
__device__ inline float nan() { return __int_as_float(0x7fc00000); }
#endif

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> struct Plain { using type = T; };
template <class T> struct Plain<const T> { using type = T; };
template <class T> struct Plain<volatile T> { using type = T; };
template <class T> struct Plain<const volatile T> { using type = T; };
template <class T> using plain = typename Plain<T>::type;
template <bool C, class A, class B> struct Pick { using type = A; };
template <class A, class B> struct Pick<false, A, B> { using type = B; };
template <bool C, class A, class B> using pick = typename Pick<C, A, B>::type;
template <bool C> struct Only {};
template <> struct Only<true> { using type = int; };
template <bool C> using only = typename Only<C>::type;
template <class T, class... U> constexpr bool among = (same<plain<T>, U> || ...);
template <class T> constexpr bool floating = among<T, float, double>;
template <class T> constexpr bool integral = among<T, bool, char, signed char, unsigned char, short,
    unsigned short, int, unsigned, long, unsigned long, long long, unsigned long long>;
template <class A, class... B> constexpr bool promoted = (floating<A> || integral<A>) &&
    ((floating<B> || integral<B>) && ...) && (integral<A> || !(same<A, B> && ...));
template <class T> struct Tag {};
template <class T> __device__ T copy(T);  // only for its type
template <int N> __device__ bool mark() {  // shows in the PTX if the statement after it is compiled
  int unused;
  asm volatile("mov.u32 %0, %1; // kernpatch: %1" : "=r"(unused) : "n"(N));
  return false;
}

template <class T, bool = integral<T>> struct limits {};
template <class T> struct limits<T, true> {
  static constexpr bool is_integer = true, is_signed = T(-1) < T(0), has_infinity = false, is_iec559 = false;
  static constexpr int digits = 8 * sizeof(T) - is_signed;
  static KP_FN T max() { return T(~0ULL >> (64 - digits)); }
  static KP_FN T min() { return is_signed ? T(-max() - 1) : T(0); }
  static KP_FN T lowest() { return min(); }
  static KP_FN T epsilon() { return 0; }
  static KP_FN T infinity() { return 0; }
};
#define KP_LIMITS(T, bits, largest, smallest) \
  template <> struct limits<T, false> { \
    static constexpr bool is_integer = false, is_signed = true, has_infinity = true, is_iec559 = true; \
    static constexpr int digits = bits; \
    template <class U = T> static KP_FN U max() { return U(largest); } \
    template <class U = T> static KP_FN U min() { return U(smallest); } \
    template <class U = T> static KP_FN U lowest() { return U(-largest); } \
    template <class U = T> static KP_FN U epsilon() { return U(2.0 / (1ULL << bits)); } \
    template <class U = T> static KP_FN U infinity() { return U(_kp::infinity()); } \
    template <class U = T> static KP_FN U quiet_NaN() { return U(_kp::nan()); } \
  };
#define KP_LIMITS_float32(T) KP_LIMITS(T, 24, 3.40282346638528859812e+38, 1.17549435082228750797e-38)
#define KP_LIMITS_float64(T) KP_LIMITS(T, 53, 1.79769313486231570815e+308, 2.22507385850720138309e-308)
#define KP_LIMITS_float16(T) KP_LIMITS(T, 11, 65504.0, 6.103515625e-5)
#define KP_LIMITS_bfloat16(T) KP_LIMITS(T, 8, 3.38953138925153547590e+38, 1.17549435082228750797e-38)
KP_LIMITS_float32(float)

// C++ cannot list a struct's fields, but it can say whether a struct has a field of a given name.
// `Fields::visit` tries every member name in the kernel's source, each through one KP_FIELD.
template <class T> constexpr bool function = !same<T, const T> ? false : same<plain<T>, T>;
#define KP_FIELD(id, name) \
  template <class T, class V, class M, class C, only<!function<M>> = 0> \
  static KP_FN void found##id(V& v, M C::*) { v.field(#name, KP_OFFSET(T, name), Tag<M>()); } \
  template <class T, class V> static KP_FN auto try##id(V& v, int) -> decltype(found##id<T>(v, &T::name)) { \
    found##id<T>(v, &T::name); \
  } \
  template <class T, class V> static KP_FN void try##id(V&, long) {}

template <class T> KP_FN const char* name() { return __PRETTY_FUNCTION__; }

// Writes a type as nested JSON lists. With no room it only counts.
template <class Fields, int Room> struct Writer {
  char text[Room + 1] = {};
  int size = 0;

  KP_FN void put(char c) {
    if (size < Room) text[size] = c;
    ++size;
  }
  KP_FN void put(const char* s) { while (*s) put(*s++); }
  KP_FN void number(unsigned long n) {
    if (n > 9) number(n / 10);
    put(char('0' + n % 10));
  }
  template <class T> KP_FN void open(const char* kind, unsigned long bytes) {
    put("[\""), put(kind), put("\",\""), put(name<T>()), put("\","), number(bytes);
  }
  template <class T, class = char[sizeof(T)]> static KP_FN bool complete(int) { return !function<T>; }
  template <class T> static KP_FN bool complete(long) { return false; }

  template <int Depth> struct Member {
    Writer& out;
    template <class M> KP_FN void field(const char* name, unsigned long offset, Tag<M>) {
      out.put(",[\""), out.put(name), out.put("\","), out.number(offset), out.put(',');
      out.template type<Depth>(Tag<plain<M>>());
      out.put(']');
    }
  };
  template <int Depth, class T> KP_FN void type(Tag<T*>) {
    open<T*>(same<T, const T> ? "const" : "pointer", 8);
    if constexpr (Depth < 3 && complete<T>(0)) put(','), type<Depth + 1>(Tag<plain<T>>());
    put(']');
  }
  template <int Depth, class T> KP_FN void type(Tag<T* __restrict__>) { type<Depth>(Tag<T*>()); }
  template <int Depth, class T> KP_FN void type(Tag<T&>) {  // passed as an address, unread if the class is empty
    if constexpr (__is_empty(T)) open<T>("empty", 8), put(']');
    else type<Depth>(Tag<T*>());
  }
  template <int Depth, class T, unsigned long N> KP_FN void type(Tag<T[N]>) {
    open<T[N]>("array", sizeof(T[N])), put(','), type<Depth>(Tag<plain<T>>()), put(']');
  }
  template <int Depth, class T> KP_FN void type(Tag<T>) {
    if constexpr (__is_enum(T)) {
      open<T>(__underlying_type(T)(-1) < 0 || sizeof(T) == 4 ? "int" : "uint", sizeof(T));
    } else if constexpr (integral<T>) {
      open<T>(same<T, bool> ? "bool" : T(-1) < T(0) ? "int" : "uint", sizeof(T));
    } else if constexpr (__is_class(T) || __is_union(T)) {
      open<T>("struct", sizeof(T));
      Member<Depth> member{*this};
      Fields::template visit<T>(member);
    } else {
      open<T>(floating<T> ? "float" : "opaque", sizeof(T));
    }
    put(']');
  }
};

template <class Fields, int Room, class... P, class... Symbols>
KP_FN Writer<Fields, Room> describe(Tag<void (*)(P...)>, Tag<Symbols>...) {
  Writer<Fields, Room> out;
  ((out.template type<0>(Tag<P>()), out.put(',')), ...);
  ((out.template type<0>(Tag<plain<Symbols>>()), out.put(',')), ...);
  return out;
}
template <class... P> KP_FN auto pointer_to(void (*)(P...)) -> Tag<void (*)(P...)>;
}  // namespace _kp

// What <cmath> adds to CUDA's functions, and NVRTC lacks: integer or mixed arguments are taken as double.
#ifdef __CUDACC_RTC__
#define KP_PROMOTE(name) \
  template <class A, class... B, _kp::only<_kp::promoted<A, B...>> = 0> \
  __device__ auto name(A a, B... b) -> decltype(name(double(a), double(b)...)) { return name(double(a), double(b)...); }
#else
#define KP_PROMOTE(name)
#endif

// Without the line in its message, so that moving an assertion changes no code.
#if defined(__CUDACC_RTC__) && !defined(NDEBUG)
#undef assert
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, "", 0, "", 1))
#elif !defined(NDEBUG)
#undef assert
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assert_fail(#__VA_ARGS__, "", 0, ""))
#else
#undef assert
#define assert(...) ((void)0)
#endif
