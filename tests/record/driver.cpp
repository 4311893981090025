// Plays NVIDIA's driver and CUPTI over host memory, where there is no GPU. It is built against their own headers,
// so the recorder's declarations are held to those.
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>

namespace {
struct Function { int count; const size_t* sizes; };
std::map<CUdeviceptr, size_t> blocks;
std::map<std::string, CUdeviceptr> variables;
std::set<std::pair<int, unsigned>> enabled;
CUpti_CallbackFunc listener;
int capturing;

void tell(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (enabled.count({domain, id})) listener(nullptr, domain, id, data);
}
}  // namespace

extern "C" {
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  listener = callback;
  return getenv("A_PROFILER") ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : CUPTI_SUCCESS;
}
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  enabled.insert({domain, id});
  return CUPTI_SUCCESS;
}
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  const Function* own = reinterpret_cast<Function*>(function);
  if (index >= size_t(own->count)) return CUDA_ERROR_INVALID_VALUE;
  *offset = 0;
  for (size_t at = 0; at < index; ++at) *offset += (own->sizes[at] + 7) / 8 * 8;
  *size = own->sizes[index];
  return CUDA_SUCCESS;
}
CUresult cuKernelGetFunction(CUfunction*, CUkernel) { return CUDA_ERROR_INVALID_HANDLE; }
CUresult cuFuncGetModule(CUmodule*, CUfunction) { return CUDA_SUCCESS; }
CUresult cuModuleGetGlobal(CUdeviceptr* start, size_t* size, CUmodule, const char* name) {
  if (!variables.count(name)) return CUDA_ERROR_NOT_FOUND;
  *size = blocks[*start = variables[name]];
  return CUDA_SUCCESS;
}
CUresult cuMemGetAddressRange(CUdeviceptr*, size_t*, CUdeviceptr) { return CUDA_ERROR_NOT_FOUND; }
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* keys, void** values, CUdeviceptr address) {
  for (const auto& [start, size] : blocks)
    for (unsigned at = 0; at < count && address - start < size; ++at) {
      if (keys[at] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) *static_cast<CUdeviceptr*>(values[at]) = start;
      else if (keys[at] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) *static_cast<size_t*>(values[at]) = size;
      else if (keys[at] != CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) abort();
    }
  return CUDA_SUCCESS;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream) {
  if (capturing) abort();  // it would spoil the program's graph
  memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size);
  return CUDA_SUCCESS;
}
CUresult cuStreamQuery(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = CUstreamCaptureStatus(capturing);
  return CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }

void start() {
  void* injected = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  reinterpret_cast<int (*)()>(dlsym(injected, "InitializeInjection"))();
}
void allocate(CUdeviceptr start, size_t size, const char* variable) {
  blocks[start] = size;
  if (variable) variables[variable] = start;
}
void load(const char* cubin, size_t size) {
  CUpti_ModuleResourceData module{};
  module.cubinSize = size, module.pCubin = cubin;
  CUpti_ResourceData data{};
  data.resourceDescriptor = &module;
  tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
}
// `how`: 0 plain, 1 extended, 2 cooperative, 3 with packed arguments, 4 captured into a graph.
void launch(const char* name, unsigned grid, unsigned block, int count, const size_t* sizes, void** values, int how,
            void (*run)()) {
  static std::map<std::string, Function> functions;
  functions[name] = {count, sizes};
  const CUfunction f = reinterpret_cast<CUfunction>(&functions[name]);
  char packed[4096];
  size_t size = 0;
  for (int at = 0; at < count; size += (sizes[at++] + 7) / 8 * 8) memcpy(packed + size, values[at], sizes[at]);
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_END};
  const CUlaunchConfig config{grid, 1, 1, block, 1, 1};
  const cuLaunchKernel_params plain{f, grid, 1, 1, block, 1, 1, 0, nullptr, how == 3 ? nullptr : values, how == 3 ? extra : nullptr};
  const cuLaunchKernelEx_params extended{&config, f, values, nullptr};
  const cuLaunchCooperativeKernel_params cooperative{f, grid, 1, 1, block, 1, 1, 0, nullptr, values};
  const CUpti_CallbackId id = how == 1   ? CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx
                              : how == 2 ? CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz
                                         : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData call{};
  call.functionParams = how == 1 ? static_cast<const void*>(&extended) : how == 2 ? static_cast<const void*>(&cooperative) : &plain;
  call.symbolName = name, call.functionReturnValue = &result, call.callbackSite = CUPTI_API_ENTER;
  capturing = how == 4;
  tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  run();
  call.callbackSite = CUPTI_API_EXIT;
  tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  capturing = 0;
}
}
