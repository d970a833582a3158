# Also installed, where find_package(convoy) reads it with CONVOY_IS_INSTALLED set.

# find_package. Without it the build fails, and an installed convoy counts as not found.
macro(convoy_find package)
  if(NOT CONVOY_IS_INSTALLED)
    find_package(${package} ${ARGN} REQUIRED)
  else()
    find_package(${package} ${ARGN} QUIET)
    if(NOT ${package}_FOUND)
      list(APPEND convoy_missing ${package})
    endif()
  endif()
endmacro()

# conda's GCC searches its environment unasked. Name the folder all the same, or clang-tidy and
# clangd would not find the libraries' headers through compile_commands.json.
if(PROJECT_IS_TOP_LEVEL AND NOT CONVOY_IS_INSTALLED AND DEFINED ENV{CONDA_PREFIX})
  list(REMOVE_ITEM CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES "$ENV{CONDA_PREFIX}/include")
endif()

convoy_find(Threads)
convoy_find(absl CONFIG)
convoy_find(spdlog CONFIG)
convoy_find(nlohmann_json CONFIG)
convoy_find(OpenSSL 3.0)
convoy_find(ZLIB)
convoy_find(leveldb CONFIG)
if(NOT CONVOY_IS_INSTALLED)
  convoy_find(CLI11 CONFIG)  # For the programs alone.
endif()

set(MPI_CXX_SKIP_MPICXX ON)
convoy_find(MPI 3.0 COMPONENTS CXX)

convoy_find(PkgConfig)
if(NOT CONVOY_IS_INSTALLED)
  pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
elseif(PkgConfig_FOUND)
  pkg_check_modules(ISAL QUIET IMPORTED_TARGET libisal)
  if(NOT ISAL_FOUND)
    list(APPEND convoy_missing libisal)
  endif()
endif()

# Defines convoy::NAME for a C library. `packages` says what to install if it is missing.
macro(convoy_find_library name header packages)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${name})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    if(NOT CONVOY_IS_INSTALLED)
      message(FATAL_ERROR "lib${name} was not found. Install ${packages}.")
    endif()
    list(APPEND convoy_missing lib${name})
  elseif(NOT TARGET convoy::${name})
    add_library(convoy::${name} UNKNOWN IMPORTED)
    set_target_properties(convoy::${name} PROPERTIES
      IMPORTED_LOCATION "${${name}_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
  endif()
endmacro()

# Not through pkg-config, where hwloc and libarchive ask for libxml2's headers, which conda does not
# install.
convoy_find_library(hwloc hwloc.h "libhwloc-dev, or conda-forge's libhwloc")
convoy_find_library(archive archive.h "libarchive-dev, or conda-forge's libarchive")
convoy_find_library(zstd zstd.h "libzstd-dev, or conda-forge's zstd")

# libcurl is loaded at run time, so the installed package does not ask for it.
if(NOT CONVOY_IS_INSTALLED)
  find_path(CURL_INCLUDE_DIR curl/curl.h)
  find_library(CURL_LIBRARY curl)
  if(NOT CURL_INCLUDE_DIR OR NOT CURL_LIBRARY)
    message(FATAL_ERROR "libcurl was not found. Install libcurl4-openssl-dev, or conda-forge's libcurl.")
  endif()
endif()

# Before Torch, which would otherwise define Protobuf's targets its own way. Debian ships no config.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  convoy_find(Protobuf MODULE)
endif()

if(CONVOY_WITH_TORCH)
  # In a block, so that the variables and flags that Torch's scripts set stay there.
  block(PROPAGATE Torch_VERSION TORCH_LIBRARIES convoy_missing)
    # A shared libtorch contains kineto, yet its script warns unless it finds it somewhere.
    set(kineto_LIBRARY torch)
    # Torch's targets name each other in generator expressions, which CMake 3.25 looks up from the
    # folder of whoever links them: for a fetched convoy, outside this one.
    if(NOT PROJECT_IS_TOP_LEVEL AND NOT CONVOY_IS_INSTALLED)
      set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)
    endif()
    find_package(Torch CONFIG QUIET)
    if(NOT Torch_FOUND AND CONVOY_IS_INSTALLED)
      list(APPEND convoy_missing Torch)
    elseif(NOT Torch_FOUND)
      message(FATAL_ERROR "libtorch was not found. Add its folder to CMAKE_PREFIX_PATH, or build "
        "without the adapter: -DCONVOY_WITH_TORCH=OFF.")
    endif()
  endblock()
  # Behind a target, so that the installed package holds none of their paths.
  if(NOT TARGET convoy::libtorch)
    add_library(convoy::libtorch INTERFACE IMPORTED)
    target_link_libraries(convoy::libtorch INTERFACE ${TORCH_LIBRARIES})
  endif()
  set(TORCH_LIBRARIES convoy::libtorch)
  # libtorch finds MKL by itself. These would put folders such as /lib first in every RPATH.
  if(TARGET caffe2::mkl)
    set_target_properties(caffe2::mkl PROPERTIES
      INTERFACE_LINK_DIRECTORIES "" INTERFACE_LINK_LIBRARIES "")
  endif()
endif()
