# The toolchain and libraries that ./dev installs under .dev/conda.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx=14  # nvcc 13.0 refuses the newest GCC.
  - cmake=3.31
  - ninja
  - ccache
  - pkg-config
  - openmpi=5
  - pytorch=2.10=cpu*  # libtorch, and the Python package that tests and benchmarks compare with.
  - libabseil
  - libcurl
  - libhwloc
  - libprotobuf
  - cli11
  - isa-l
  - leveldb
  - nlohmann_json
  - openssl
  - snappy
  - spdlog
  - zlib
  - gmock
  - gtest
  - numpy
  - tensorboard  # Tests read the event files with it.
  - setuptools<81  # TensorBoard's server imports pkg_resources, which later versions lack.
  - safetensors
  - packaging  # safetensors.torch imports it.
