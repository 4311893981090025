// Launches whose memory is hard to get right. Each kernel is named after what is hard about it.
#include <cuda_runtime.h>

#include <cstdio>
#include <thread>
#include <vector>

#include <sys/wait.h>
#include <unistd.h>

namespace ops {
namespace {
__constant__ float hidden[4];
template <typename T, int N> __global__ void unnamed(T* y) { y[threadIdx.x] *= hidden[threadIdx.x % 4] * N; }
}  // namespace
}  // namespace ops

static __constant__ float weights[2] = {0, 0};
__constant__ float fixed[2] = {3, 4};
__global__ void initialised(float* y) { y[threadIdx.x] += weights[threadIdx.x % 2] * fixed[threadIdx.x / 2 % 2]; }

struct Settings { float* out; int step; };
__constant__ Settings settings;
__device__ const float* source;
__global__ void pointer_variables() { settings.out[threadIdx.x] = source[threadIdx.x * settings.step] + 1; }

__global__ void end_pointer(const float* begin, const float* end, float* y) {
  float sum = 0;
  for (const float* at = begin + threadIdx.x; at < end; at += blockDim.x) sum += *at;
  y[threadIdx.x] = sum;
}

__global__ void aliased(const float* x, float* y) { y[2 * threadIdx.x] = x[2 * threadIdx.x + 1] * 2; }
__global__ void workspace(const int* at, const float* x, float* y) { y[threadIdx.x] = x[at[threadIdx.x]] + 1; }
__global__ void table(float* const* rows) { rows[blockIdx.x][threadIdx.x] += blockIdx.x; }
__global__ void managed(float* y) { y[threadIdx.x] += 1; }
__global__ void pinned(float* y) { y[threadIdx.x] += 2; }
__global__ void in_a_thread(float* y) { y[threadIdx.x] += 3; }
__global__ void in_a_child(float* y) { y[threadIdx.x] += 4; }
__global__ void in_a_graph(float* y) { y[threadIdx.x] += 5; }
__global__ void extended(float* y) { y[threadIdx.x] += 6; }
__global__ void cooperative(float* y) { y[threadIdx.x] += 7; }
__global__ void too_large(float* y) { y[threadIdx.x] += 8; }
__global__ void overloaded(float* y) { y[threadIdx.x] += 9; }
__global__ void overloaded(int* y, int by) { y[threadIdx.x] += by; }
__global__ void atomic_sum(const float* x, float* y) { atomicAdd(y, x[blockIdx.x * blockDim.x + threadIdx.x]); }
__global__ void texture(cudaTextureObject_t x, float* y) { y[threadIdx.x] = tex1Dfetch<float>(x, threadIdx.x); }
template <typename F> __global__ void lambda(float* y, F f) { y[threadIdx.x] = f(y[threadIdx.x]); }

__global__ void many_blocks(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float sum = 0;
  for (int k = 0; k < 1000; ++k) sum += x[(i + k) % n];
  y[i] = sum;
}

float* floats(size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = (i * 37 % 101) / 7.0f;
  float* copy;
  cudaMalloc(&copy, count * 4);
  cudaMemcpy(copy, values.data(), count * 4, cudaMemcpyHostToDevice);
  return copy;
}

int main() {
  if (!fork()) {
    in_a_child<<<1, 32>>>(floats(32));
    return cudaDeviceSynchronize();
  }
  wait(nullptr);
  const float some[4] = {1.5f, 2.5f, 3.5f, 4.5f};
  cudaMemcpyToSymbol(ops::hidden, some, 16);
  ops::unnamed<float, 3><<<1, 32>>>(floats(32));
  cudaMemcpyToSymbol(weights, some, 8);
  initialised<<<1, 32>>>(floats(32));
  const Settings own{floats(32), 2};
  const float* from = floats(64);
  cudaMemcpyToSymbol(settings, &own, sizeof own);
  cudaMemcpyToSymbol(source, &from, 8);
  pointer_variables<<<1, 32>>>();
  float *first = floats(128), *next = floats(128);
  end_pointer<<<1, 32>>>(first, first + 128, next);
  aliased<<<1, 32>>>(first + 4, first + 4);
  float* pool = floats(1 << 19);
  cudaMemset(pool + 1024, 0, 128);
  workspace<<<1, 32>>>(reinterpret_cast<int*>(pool + 1024), pool + 2049, pool + 4096);
  std::vector<float*> rows(20);
  for (float*& row : rows) row = floats(32);
  float** list = reinterpret_cast<float**>(floats(40));
  cudaMemcpy(list, rows.data(), 160, cudaMemcpyHostToDevice);
  table<<<20, 32>>>(list);
  float *shared, *host;
  cudaMallocManaged(&shared, 128);
  cudaMallocHost(&host, 128);
  for (int i = 0; i < 32; ++i) shared[i] = host[i] = i;
  managed<<<1, 32>>>(shared);
  pinned<<<1, 32>>>(host);
  std::thread([] { in_a_thread<<<1, 32, 0, cudaStreamPerThread>>>(floats(32)); }).join();

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  in_a_graph<<<1, 32, 0, stream>>>(next);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&ready, graph, 0);
  cudaGraphLaunch(ready, stream);

  const cudaLaunchConfig_t config{dim3(1), dim3(32), 0, stream};
  cudaLaunchKernelEx(&config, extended, next);
  void* arguments[] = {&next};
  cudaLaunchCooperativeKernel(reinterpret_cast<void*>(cooperative), 1, 32, arguments, 0, stream);
  too_large<<<1, 32>>>(floats(20 << 20));
  overloaded<<<1, 32>>>(floats(32));
  overloaded<<<1, 32>>>(reinterpret_cast<int*>(floats(32)), 3);
  atomic_sum<<<50, 64>>>(floats(3200), floats(1));
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {floats(32), cudaCreateChannelDesc<float>(), 128};
  const cudaTextureDesc how{};
  cudaTextureObject_t object;
  cudaCreateTextureObject(&object, &resource, &how, nullptr);
  texture<<<1, 32>>>(object, floats(32));
  lambda<<<1, 32>>>(floats(32), [] __device__(float x) { return x * 3; });
  const int n = 1000003;
  many_blocks<<<(n + 255) / 256, 256>>>(floats(n), floats(n), n);
  const cudaError_t status = cudaDeviceSynchronize();
  std::printf("%s\n", cudaGetErrorString(status ? status : cudaGetLastError()));
  return status;
}
