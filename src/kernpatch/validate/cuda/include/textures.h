// Compiled before a kernel that fetches from a texture: each fetch computes its texel.
//
// Every step is a double operation that cannot be fused with another, so that both backends,
// and a kernel and its twin, get the same texel at the same place.

namespace _kp {
#ifdef KP_DOUBLE
using Coordinate = double;
#define KP_CHECK(call)
#else
using Coordinate = float;
#define KP_CHECK(call) if (false) call  // what CUDA rejects, such as a texel of doubles, must not compile
#endif

__device__ __forceinline__ unsigned long long mixed(unsigned long long bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return bits ^ bits >> 31;
}

// A real fetch gives a finite texel at any coordinate, NaN included.
__device__ __forceinline__ double bounded(double x) { return fmin(fmax(x, -4294967296.0), 4294967296.0); }

// Coordinates near zero may be normalised, and then the whole texture lies between 0 and 1.
__device__ __forceinline__ long long cell(double x) {
  return (long long)(fabs(x) < 2 ? floor(x * 1024) : floor(x) * 1024);
}

// In [0, 1/4], with a period of 1. Its square is smooth.
__device__ __forceinline__ double arch(double t) {
  const double part = __dadd_rn(t, -floor(t));
  return fma(-part, part, part);
}

template <class T> __device__ __forceinline__ T channel(unsigned long long hash, double slow, double fast, int c) {
  if constexpr (integral<T>) {
    return T(mixed(hash + c));
  } else {
    const double a = arch(__dadd_rn(slow, c * 0.2763671875)), b = arch(__dadd_rn(fast, c * 0.4150390625));
    const double grain = 1 << 28;  // adding it rounds to a multiple of 2^-24, which a float holds
    return T(__dadd_rn(fma(fma(a, a, __dmul_rn(b, b)), 8.0, grain), -grain));
  }
}

// Two waves whose frequencies have no common measure, so that their sum never repeats.
template <class T, class... X> __device__ __forceinline__ T texel(int kind, unsigned long long handle, X... at) {
  constexpr double slower[] = {0.1414213562373095, 0.0866025403784439, 0.1118033988749895, 0.0661437827766148};
  constexpr double faster[] = {0.6180339887498949, -0.7320508075688772, 0.5772156649015329, -0.6931471805599453};
  const double place[] = {bounded(at)...};
  unsigned long long hash = mixed(mixed(handle) + kind);
  double slow = unsigned(hash) / 4294967296.0, fast = unsigned(hash >> 32) / 4294967296.0;
#pragma unroll
  for (int i = 0; i < int(sizeof...(X)); ++i) {
    slow = fma(place[i], slower[i], slow);
    fast = fma(place[i], faster[i], fast);
    // A level of 0 is the texture itself.
    hash += cell(place[i]) * mixed(i + 1);
  }
  if constexpr (integral<T> || floating<T>) {
    return channel<T>(mixed(hash), slow, fast, 0);
  } else {
    T value;
    using Lane = decltype(value.x);
#pragma unroll
    for (int c = 0; c < int(sizeof(T) / sizeof(Lane)); ++c) (&value.x)[c] = channel<Lane>(mixed(hash), slow, fast, c);
    return value;
  }
}
}  // namespace _kp

// The forms that ask whether a sparse texture is resident stay real fetches.
#define KP_LIST(...) __VA_ARGS__
#define KP_FETCH(name, kind, parameters, arguments) \
  template <class T> __device__ __forceinline__ T kp_##name(unsigned long long handle, KP_LIST parameters) { \
    KP_CHECK(name<T>(handle, KP_LIST arguments)); \
    return _kp::texel<T>(kind, handle, KP_LIST arguments); \
  } \
  template <class T> __device__ __forceinline__ void kp_##name(T* to, unsigned long long handle, KP_LIST parameters) { \
    *to = kp_##name<T>(handle, KP_LIST arguments); \
  } \
  template <class T, class... A, _kp::only<_kp::among<bool*, A...>> = 0> \
  __device__ T kp_##name(unsigned long long handle, A... all) { return name<T>(handle, all...); } \
  template <class T, class... A, _kp::only<_kp::among<bool*, A...>> = 0> \
  __device__ void kp_##name(T* to, A... all) { name(to, all...); }
#define KP_AT _kp::Coordinate
KP_FETCH(tex1Dfetch, 0, (int x), (x))
KP_FETCH(tex1D, 1, (KP_AT x), (x))
KP_FETCH(tex1DLod, 1, (KP_AT x, KP_AT level), (x, level))
KP_FETCH(tex2D, 2, (KP_AT x, KP_AT y), (x, y))
KP_FETCH(tex2DLod, 2, (KP_AT x, KP_AT y, KP_AT level), (x, y, level))
KP_FETCH(tex3D, 3, (KP_AT x, KP_AT y, KP_AT z), (x, y, z))
KP_FETCH(tex3DLod, 3, (KP_AT x, KP_AT y, KP_AT z, KP_AT level), (x, y, z, level))
KP_FETCH(tex1DLayered, 4, (KP_AT x, int layer), (x, layer))
KP_FETCH(tex1DLayeredLod, 4, (KP_AT x, int layer, KP_AT level), (x, layer, level))
KP_FETCH(tex2DLayered, 5, (KP_AT x, KP_AT y, int layer), (x, y, layer))
KP_FETCH(tex2DLayeredLod, 5, (KP_AT x, KP_AT y, int layer, KP_AT level), (x, y, layer, level))
