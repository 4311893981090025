// Stand-ins for what device code uses most of PyTorch, so that it need not be installed.

// Its half types compute in float and convert freely, unlike CUDA's.
namespace c10 {
#define HALF(Name, Native, narrow, widen) \
  struct Name { \
    union { Native native; unsigned short x; }; \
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
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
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
using at::PackedTensorAccessor; using at::GenericPackedTensorAccessor; using at::acc_type; using at::opmath_type;
}

#define SHUFFLE(name, native, Lane) \
  template <class T> __device__ T name(T value, Lane lane, int width = 32, unsigned mask = ~0u) { \
    return native(mask, at::opmath_type<T>(value), lane, width); \
  }
SHUFFLE(WARP_SHFL, __shfl_sync, int)
SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync, int)
SHUFFLE(WARP_SHFL_UP, __shfl_up_sync, unsigned)
SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync, unsigned)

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
