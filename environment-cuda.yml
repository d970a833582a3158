# What the cuda toolchain adds to environment.yml, or has in its place. It goes under .dev/cuda.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch=2.10=cuda*
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - nccl
  # libtorch's CMake package or its headers ask for these.
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcusparse-dev
