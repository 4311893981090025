// Stand-ins for what device code uses of the standard library. They are cut like a project's own code,
// so a kernel compiles only those it needs. libcu++ has them all, but takes a second to read.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
typedef long intptr_t;
typedef unsigned long uintptr_t;
typedef long ssize_t;
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned long ulong;
typedef float cufftReal;
typedef float2 cufftComplex;
typedef double2 cufftDoubleComplex;

namespace std {
using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t; using ::intptr_t; using ::ptrdiff_t;
using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t; using ::uintptr_t; using ::size_t;
using ::memcpy; using ::memset; using ::printf;
using nullptr_t = decltype(nullptr);
enum class byte : unsigned char {};

using ::abs; using ::acos; using ::acosh; using ::asin; using ::asinh; using ::atan; using ::atan2; using ::atanh;
using ::cbrt; using ::ceil; using ::copysign; using ::cos; using ::cosh; using ::erf; using ::erfc; using ::exp;
using ::exp2; using ::expm1; using ::fabs; using ::fdim; using ::floor; using ::fma; using ::fmax; using ::fmin;
using ::fmod; using ::frexp; using ::hypot; using ::isfinite; using ::isinf; using ::isnan; using ::ldexp;
using ::lgamma; using ::llrint; using ::llround; using ::log; using ::log10; using ::log1p; using ::log2;
using ::lrint; using ::lround; using ::modf; using ::nearbyint; using ::pow; using ::remainder; using ::rint;
using ::round; using ::signbit; using ::sin; using ::sinh; using ::sqrt; using ::tan; using ::tanh;
using ::tgamma; using ::trunc;
using ::ceilf; using ::cosf; using ::erff; using ::expf; using ::fabsf; using ::floorf; using ::fmaf;
using ::fmaxf; using ::fminf; using ::logf; using ::powf; using ::roundf; using ::sinf; using ::sqrtf; using ::tanhf;

template <class T, T V> struct integral_constant {
  static constexpr T value = V;
  using value_type = T;
  using type = integral_constant;
  constexpr operator T() const { return V; }
  constexpr T operator()() const { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class...> using void_t = void;
template <class T> T&& declval() noexcept;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool C, class T = void> using enable_if_t = typename enable_if<C, T>::type;
template <bool C, class A, class B> using conditional_t = _kp::pick<C, A, B>;
template <bool C, class A, class B> struct conditional { using type = _kp::pick<C, A, B>; };
template <class T> struct remove_const { using type = T; };
template <class T> struct remove_const<const T> { using type = T; };
template <class T> struct remove_reference { using type = T; };
template <class T> struct remove_reference<T&> { using type = T; };
template <class T> struct remove_reference<T&&> { using type = T; };
template <class T> struct remove_pointer { using type = T; };
template <class T> struct remove_pointer<T*> { using type = T; };
template <class T> struct remove_pointer<T* const> { using type = T; };
template <class T> struct remove_cv { using type = _kp::plain<T>; };
template <class T> struct decay { using type = _kp::plain<typename remove_reference<T>::type>; };
template <class T, size_t N> struct decay<T (&)[N]> { using type = T*; };
template <class T> using remove_const_t = typename remove_const<T>::type;
template <class T> using remove_reference_t = typename remove_reference<T>::type;
template <class T> using remove_pointer_t = typename remove_pointer<T>::type;
template <class T> using remove_cv_t = _kp::plain<T>;
template <class T> using remove_cvref_t = _kp::plain<remove_reference_t<T>>;
template <class T> using decay_t = typename decay<T>::type;
template <class A, class B> using common_type_t = decay_t<decltype(true ? declval<A>() : declval<B>())>;
template <class A, class B> struct common_type { using type = common_type_t<A, B>; };
template <class T> using make_unsigned_t = _kp::pick<sizeof(T) == 1, uint8_t,
    _kp::pick<sizeof(T) == 2, uint16_t, _kp::pick<sizeof(T) == 4, uint32_t, uint64_t>>>;
template <class T> struct make_unsigned { using type = make_unsigned_t<T>; };

#define TRAIT(name, ...) \
  template <class T> constexpr bool name##_v = __VA_ARGS__; \
  template <class T> struct name : bool_constant<name##_v<T>> {};
TRAIT(is_void, _kp::same<_kp::plain<T>, void>)
TRAIT(is_floating_point, _kp::floating<T>)
TRAIT(is_integral, _kp::integral<T>)
TRAIT(is_arithmetic, _kp::floating<T> || _kp::integral<T>)
TRAIT(is_unsigned, _kp::integral<T> && _kp::pick<_kp::integral<T>, T, int>(-1) > 0)
TRAIT(is_signed, is_arithmetic_v<T> && !is_unsigned_v<T>)
TRAIT(is_pointer, !_kp::same<T, remove_pointer_t<T>>)
TRAIT(is_const, _kp::same<T, const T>)
TRAIT(is_enum, __is_enum(T))
TRAIT(is_class, __is_class(T))
TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
template <class A, class B> constexpr bool is_same_v = _kp::same<A, B>;
template <class A, class B> struct is_same : bool_constant<_kp::same<A, B>> {};
template <class A, class B> constexpr bool is_base_of_v = __is_base_of(A, B);
template <class A, class B> struct is_base_of : bool_constant<__is_base_of(A, B)> {};

template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& clamp(const T& v, const T& low, const T& high) {
  return v < low ? low : high < v ? high : v;
}
template <class T> constexpr void swap(T& a, T& b) { T t = a; a = b; b = t; }
template <class A, class B> struct pair { A first; B second; };
template <class A, class B> constexpr pair<A, B> make_pair(A a, B b) { return {a, b}; }
template <class T, size_t N> struct array {
  T items[N];
  using value_type = T;
  constexpr T& operator[](size_t i) { return items[i]; }
  constexpr const T& operator[](size_t i) const { return items[i]; }
  constexpr size_t size() const { return N; }
  constexpr T* data() { return items; }
  constexpr const T* data() const { return items; }
  constexpr T* begin() { return items; }
  constexpr const T* begin() const { return items; }
  constexpr T* end() { return items + N; }
  constexpr const T* end() const { return items + N; }
};

template <class T> struct numeric_limits : _kp::limits<_kp::plain<T>> {};
}  // namespace std

// PyTorch. Its half types compute in float and convert freely, unlike CUDA's.
namespace c10 {
#define HALF(Name, Native, narrow, widen) \
  struct Name { \
    Native native; \
    Name() = default; \
    __device__ Name(float value) : native(narrow(value)) {} \
    __device__ Name(const Native& value) : native(value) {} \
    __device__ operator float() const { return widen(native); } \
    template <class T, class = _kp::only<_kp::same<T, Native>>> __device__ operator T() const { return native; } \
    __device__ Name operator-() const { return -widen(native); } \
    OPERATOR(Name, +) OPERATOR(Name, -) OPERATOR(Name, *) OPERATOR(Name, /) \
    COMPARISON(Name, <) COMPARISON(Name, >) COMPARISON(Name, <=) COMPARISON(Name, >=) \
    COMPARISON(Name, ==) COMPARISON(Name, !=) \
    __device__ friend Name __ldg(const Name* p) { return *p; } \
  };
#define COMPARISON(Name, op) \
  template <class T, class = _kp::only<_kp::same<T, Name>>> \
  __device__ friend bool operator op(Name a, T b) { return float(a) op float(b); }
#define OPERATOR(Name, op) \
  template <class T, class = _kp::only<_kp::same<T, Name> || _kp::integral<T>>> \
  __device__ friend Name operator op(Name a, T b) { return float(a) op float(b); } \
  template <class T, _kp::only<_kp::floating<T>> = 0> \
  __device__ friend T operator op(Name a, T b) { return float(a) op b; } \
  template <class T, _kp::only<_kp::floating<T> || _kp::integral<T>> = 0> \
  __device__ friend _kp::pick<_kp::floating<T>, T, Name> operator op(T a, Name b) { return a op float(b); } \
  __device__ Name& operator op##=(Name b) { return *this = float(*this) op float(b); }
HALF(Half, __half, __float2half, __half2float)
HALF(BFloat16, __nv_bfloat16, __float2bfloat16, __bfloat162float)
}  // namespace c10

namespace at {
using c10::Half;
using c10::BFloat16;
template <class T> using opmath_type = _kp::pick<__is_class(T), float, T>;
template <class T, bool on_gpu> using acc_type =
    _kp::pick<_kp::integral<T> && !_kp::same<T, bool>, int64_t, opmath_type<T>>;
template <class T> constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

template <class T> struct DefaultPtrTraits { using PtrType = T*; };
template <class T> struct RestrictPtrTraits { using PtrType = T*; };
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
  T* data_;
  const Index* sizes_;
  const Index* strides_;
  __device__ Index size(Index i) const { return sizes_[i]; }
  __device__ Index stride(Index i) const { return strides_[i]; }
  __device__ T* data() const { return data_; }
  __device__ decltype(auto) operator[](Index i) const {
    if constexpr (N == 1) return data_[strides_[0] * i];
    else return TensorAccessor<T, N - 1, Traits, Index>{data_ + strides_[0] * i, sizes_ + 1, strides_ + 1};
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
  T* data_;
  Index sizes_[N];
  Index strides_[N];
  __device__ Index size(Index i) const { return sizes_[i]; }
  __device__ Index stride(Index i) const { return strides_[i]; }
  __device__ T* data() const { return data_; }
  __device__ decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>{data_, sizes_, strides_}[i];
  }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

namespace cuda { namespace detail {
template <class T, class Index> struct TensorInfo {
  T* data;
  Index sizes[25];
  Index strides[25];
  int dims;
};
template <class T, class Index, int Dims> struct IndexToOffset {
  static __device__ Index get(Index linear, const TensorInfo<T, Index>& info) {
    Index offset = 0;
    for (int i = (Dims < 0 ? info.dims : Dims) - 1; i > 0; --i) {
      offset += linear % info.sizes[i] * info.strides[i];
      linear /= info.sizes[i];
    }
    return offset + linear * info.strides[0];
  }
};
}}  // namespace cuda::detail
}  // namespace at

namespace torch {
using at::Half; using at::BFloat16; using at::DefaultPtrTraits; using at::RestrictPtrTraits;
using at::TensorAccessor; using at::PackedTensorAccessor32; using at::PackedTensorAccessor64;
}

// ATen has a sum for every type that it dispatches on.
template <class T, class V, class = decltype(&T::native)> __device__ T atomicAdd(T* address, V value) {
  return atomicAdd(&address->native, T(value).native);
}
template <class T, class V, _kp::only<_kp::among<T, long, short, signed char, unsigned char, bool>> = 0>
__device__ T atomicAdd(T* address, V value) {
  if constexpr (sizeof(T) == 8) {
    return atomicAdd((unsigned long long*)address, (unsigned long long)T(value));
  } else {
    unsigned* word = (unsigned*)((unsigned long long)address & ~3ull);
    const unsigned shift = (unsigned long long)address % 4 * 8, mask = ((1u << 8 * sizeof(T)) - 1) << shift;
    unsigned old = *word, seen;
    do seen = old, old = atomicCAS(word, seen, (seen & ~mask) | (unsigned(T(T(seen >> shift) + T(value))) << shift & mask));
    while (old != seen);
    return T(old >> shift);
  }
}
template <class T, class V> __device__ T gpuAtomicAdd(T* address, V value) { return atomicAdd(address, T(value)); }
template <class T, class V> __device__ void gpuAtomicAddNoReturn(T* address, V value) {
  gpuAtomicAdd(address, value);
}
