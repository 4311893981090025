version: 1
name: NAME
description: Use the fast exponential in device code.
# files: ["kernels/**/*.cu"]

steps:
  - language: cuda          # cuda (C and C++ too), rust or python
    match: expf($X)         # $X is one node, $$$ARGS several; `kernpatch tree FILE` shows the nodes
    replace: __expf($X)
    space: device
    # function: softmax*
    # expect: {min: 1}

# validate: auto            # run each changed kernel before and after
# verify:
#   - run: make test

examples:                   # `kernpatch test` runs these
  - language: cuda
    before: |
      __device__ float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
    after: |
      __device__ float sigmoid(float x) { return 1.0f / (1.0f + __expf(-x)); }
  - language: cuda
    note: Host code has no __expf.
    unchanged: |
      float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
