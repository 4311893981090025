- id: kernpatch
  name: kernpatch
  description: Apply the recipe given in `args`, or the project's configured recipes.
  entry: kernpatch apply --hook
  language: python
  # By extension, since pre-commit has no type for some of them.
  files: &sources '(?i)\.(cu|cuh|c|cc|cpp|cxx|h|hpp|inl|hip|maca|mu|rs|py)$'
  require_serial: true

- id: kernpatch-check
  name: kernpatch check
  description: Report what the recipes would change or find, and change nothing.
  entry: kernpatch check --hook
  language: python
  files: *sources
  require_serial: true

- id: kernpatch-validate
  name: kernpatch validate
  description: Run the staged kernels against those of HEAD. Needs a C compiler and no GPU.
  entry: kernpatch validate
  language: python
  files: *sources
  require_serial: true
  verbose: true
  additional_dependencies:
    - numpy>=2.0
    - ml-dtypes>=0.5
    - cuda-bindings>=13,<14
    - cuda-pathfinder>=1.3
    - nvidia-cuda-nvrtc>=13,<14
    - nvidia-cuda-runtime>=13,<14
    - nvidia-cuda-cccl>=13,<14
    - nvidia-cuda-crt>=13,<14
