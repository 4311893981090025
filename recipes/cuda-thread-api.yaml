name: cuda-thread-api
description: |
  Replace `cudaThreadSynchronize` and the other `cudaThread` functions that CUDA 13 removed.

  Their `cudaDevice` twins do the same, and exist since CUDA 4.
steps:
  - {language: cuda, match: cudaThreadSynchronize(), replace: cudaDeviceSynchronize()}
  - {language: cuda, match: cudaThreadExit(), replace: cudaDeviceReset()}
  - language: cuda
    match: cudaThread${VERB}($$$ARGS)
    where: {VERB: {regex: "^[GS]et(Limit|CacheConfig)$"}}
    replace: cudaDevice${VERB}($$$ARGS)
examples:
  - before: |
      #define SYNC() CHECK(cudaThreadSynchronize())
      void run() {
        cudaThreadSetLimit(cudaLimitStackSize, 4096);
        cudaThreadExit();
      }
    after: |
      #define SYNC() CHECK(cudaDeviceSynchronize())
      void run() {
        cudaDeviceSetLimit(cudaLimitStackSize, 4096);
        cudaDeviceReset();
      }
  - note: This one is about the host's thread, and CUDA 13 has it.
    unchanged: |
      void relax(cudaStreamCaptureMode* mode) { cudaThreadExchangeStreamCaptureMode(mode); }
  - note: A method and a comment.
    unchanged: |
      void stop(Api& api) { api.cudaThreadExit(); }  // not cudaThreadSynchronize()
