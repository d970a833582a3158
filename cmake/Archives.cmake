# What cpack makes of the installed tree: a tarball and, of a build with Debian's libraries, a
# Debian package.
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME convoy-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_DESCRIPTION
  "The convoy command, and the headers, static libraries and CMake package for\nprograms of your own.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_SOURCE_IGNORE_FILES /[.]git/ /[.]dev/ /build/ /runs/)
set(CPACK_VERBATIM_VARIABLES ON)

if(EXISTS /etc/debian_version AND absl_DIR MATCHES "^(/usr)?/lib/")
  list(APPEND CPACK_GENERATOR DEB)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The convoy maintainers" CACHE STRING "For the .deb")
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  # dpkg-shlibdeps adds what the programs load. These are for mpirun and find_package(convoy).
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
    libabsl-dev libhwloc-dev libisal-dev libleveldb-dev libopenmpi-dev libprotobuf-dev
    libsnappy-dev libspdlog-dev libssl-dev nlohmann-json3-dev openmpi-bin pkg-config zlib1g-dev)
  list(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS "libcurl4 (>= 7.87)")  # It is loaded at run time.
  list(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS libarchive-dev libzstd-dev)
  if(CONVOY_WITH_TORCH)
    # Left to itself, apt gives libtorch a BLAS that is 20 times slower.
    list(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS libopenblas0-openmp libtorch-dev)
  endif()
  list(JOIN CPACK_DEBIAN_PACKAGE_DEPENDS ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "cmake (>= 3.25), g++, make")
endif()

include(CPack)
