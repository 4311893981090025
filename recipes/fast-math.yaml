name: fast-math
description: |
  Use the hardware's approximate exponentials and logarithms in device code, and measure what that costs.

  Unlike nvcc's `--use_fast_math`, it leaves division, square roots, denormals and trigonometry as they are.
  A file that is built with that flag has these forms already, and is left alone.
  Choose kernels with `--set function=NAME`; those change whatever the build says.
steps:
  - &step
    language: cuda
    space: device
    unless_built_with: --use_fast_math
    match: expf($X)
    replace: __expf($X)
    where: {X: {not: {kind: number_literal}}}
  - {<<: *step, match: exp10f($X), replace: __exp10f($X)}
  - {<<: *step, match: logf($X), replace: __logf($X)}
  - {<<: *step, match: log2f($X), replace: __log2f($X)}
  - {<<: *step, match: log10f($X), replace: __log10f($X)}
validate: auto
allow: [regressed]
examples:
  - before: |
      __device__ float softplus(float x) { return logf(1.0f + expf(x)); }
    after: |
      __device__ float softplus(float x) { return __logf(1.0f + __expf(x)); }
  - note: The host has no such intrinsics.
    unchanged: |
      float softplus(float x) { return logf(1.0f + expf(x)); }
      __host__ __device__ float decay(float x) { return expf(-x); }
  - note: The compiler computes a constant exactly, and `log1pf` exists for its accuracy.
    unchanged: |
      __device__ float bits(float x) { return log1pf(x) / logf(2.0f); }
