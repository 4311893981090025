// Older names for intrinsics, which CUDA 12 dropped. As templates, they give way to any other declaration.

template <class = void> __device__ float saturate(float x) { return __saturatef(x); }
template <class = void> __device__ int mul24(int a, int b) { return __mul24(a, b); }
template <class = void> __device__ unsigned umul24(unsigned a, unsigned b) { return __umul24(a, b); }
template <class = void> __device__ int float_as_int(float x) { return __float_as_int(x); }
template <class = void> __device__ unsigned float_as_uint(float x) { return __float_as_uint(x); }
template <class = void> __device__ float int_as_float(int x) { return __int_as_float(x); }
template <class = void> __device__ float uint_as_float(unsigned x) { return __uint_as_float(x); }
