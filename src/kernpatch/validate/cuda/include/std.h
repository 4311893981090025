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

// GNU's bit counts, which code uses in constants.
template <class T> __host__ __device__ constexpr int kp_ones(T x) {
  int count = 0;
  for (; x; x &= x - 1) ++count;
  return count;
}
template <class T> __host__ __device__ constexpr int kp_trailing_zeros(T x) { return kp_ones(T(~x & (x - 1))); }
template <class T> __host__ __device__ constexpr int kp_leading_zeros(T x) {
  int count = 8 * sizeof(T);
  for (; x; x >>= 1) --count;
  return count;
}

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
#define FUNCTOR(name, Result, op) \
  template <class T = void> struct name { \
    constexpr Result operator()(const T& a, const T& b) const { return a op b; } \
  }; \
  template <> struct name<void> { \
    template <class A, class B> constexpr auto operator()(const A& a, const B& b) const { return a op b; } \
  };
FUNCTOR(plus, T, +) FUNCTOR(minus, T, -) FUNCTOR(multiplies, T, *) FUNCTOR(divides, T, /) FUNCTOR(modulus, T, %)
FUNCTOR(less, bool, <) FUNCTOR(greater, bool, >) FUNCTOR(equal_to, bool, ==)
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

template <class T, class = void> struct kp_limits : _kp::limits<T> {};
// PyTorch's half types have the limits of CUDA's, which they hold.
#define LIMIT(name) static __device__ T name() { return T(_kp::limits<decltype(T::native)>::name()); }
template <class T> struct kp_limits<T, void_t<decltype(T::native)>> : _kp::limits<decltype(T::native)> {
  LIMIT(max) LIMIT(min) LIMIT(lowest) LIMIT(epsilon) LIMIT(infinity) LIMIT(quiet_NaN)
};
template <class T> struct numeric_limits : kp_limits<_kp::plain<T>> {};
}  // namespace std
