# Compiles the installed headers one by one, and looks at all that they include.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

file(GLOB_RECURSE headers RELATIVE ${prefix}/include ${prefix}/include/*.h)

# Compiling them all takes minutes. One that begins a file of the libraries is left to the preset
# "separate", which CI builds.
set(unproven ${headers})
foreach(folder core collectives checkpoint session_manager optimizer monitored input hooks
               adapters/torch)
  file(GLOB sources ${SOURCE_DIR}/${folder}/*.cc)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} first REGEX "^#" LIMIT_COUNT 1)
    if(first MATCHES "^#include \"([^\"]*)\"")
      list(REMOVE_ITEM unproven ${CMAKE_MATCH_1})
    endif()
  endforeach()
endforeach()

foreach(header IN LISTS headers)
  set(line "#include \"${header}\"\n")
  file(APPEND ${scratch}/all.cc "${line}")
  if(header IN_LIST unproven)
    file(WRITE ${scratch}/${header}.cc "${line}")
  endif()
endforeach()
file(COPY ${CMAKE_CURRENT_LIST_DIR}/headers/ DESTINATION ${scratch})
configure(.)
build(--target alone)

build(--target together)
expect_output("/convoy/core/status\\.h")
set(unwanted "mpi\\.h|nccl\\.h|cuda\\.h|cuda_runtime[a-z_]*\\.h|google/protobuf/[^\n]*")
if(output MATCHES "[^\n]*/(${unwanted})\n")
  message(FATAL_ERROR "A public header brings in ${CMAKE_MATCH_0}")
endif()

file(REMOVE_RECURSE ${scratch})
