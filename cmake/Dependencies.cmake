# conda's GCC searches its environment unasked. Name the folder all the same, or clang-tidy and
# clangd would not find the libraries' headers through compile_commands.json.
if(PROJECT_IS_TOP_LEVEL AND DEFINED ENV{CONDA_PREFIX})
  list(REMOVE_ITEM CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES "$ENV{CONDA_PREFIX}/include")
endif()

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(leveldb CONFIG REQUIRED)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 REQUIRED COMPONENTS CXX)

find_package(PkgConfig REQUIRED)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)

# Before Torch, which would otherwise define Protobuf's targets its own way. Debian ships no config.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()

if(CONVOY_WITH_TORCH)
  # In a block, so that the variables and flags that Torch's scripts set stay there.
  block(PROPAGATE Torch_VERSION TORCH_LIBRARIES)
    # A shared libtorch contains kineto, yet its script warns unless it finds it somewhere.
    set(kineto_LIBRARY torch)
    find_package(Torch CONFIG REQUIRED)
  endblock()
  # libtorch finds MKL by itself. These would put folders such as /lib first in every RPATH.
  if(TARGET caffe2::mkl)
    set_target_properties(caffe2::mkl PROPERTIES
      INTERFACE_LINK_DIRECTORIES "" INTERFACE_LINK_LIBRARIES "")
  endif()
endif()
