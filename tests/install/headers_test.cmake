# Compiles the installed headers one by one, and looks at all that they include.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

file(GLOB_RECURSE headers RELATIVE ${prefix}/include ${prefix}/include/*.h)
foreach(header IN LISTS headers)
  set(line "#include \"${header}\"\n")
  file(APPEND ${scratch}/all.cc "${line}")
  file(WRITE ${scratch}/${header}.cc "${line}")
endforeach()
file(COPY ${CMAKE_CURRENT_LIST_DIR}/headers/ DESTINATION ${scratch})
configure(. -DHEADERS=${prefix}/include)
build(--target alone)

build(--target together)
expect_output("/convoy/core/status\\.h")
set(unwanted "mpi\\.h|nccl\\.h|cuda\\.h|cuda_runtime[a-z_]*\\.h|(google/protobuf|openssl)/[^\n]*")
if(output MATCHES "[^\n]*/(${unwanted})\n")
  message(FATAL_ERROR "A public header brings in ${CMAKE_MATCH_0}")
endif()

file(REMOVE_RECURSE ${scratch})
