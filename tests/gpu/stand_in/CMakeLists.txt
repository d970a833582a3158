# Three libraries with the real ones' names, and one that they share. A program that links to them has
# them loaded, so convoy's own loader finds them as it would find libtorch's copies.
add_library(stand_in_machine SHARED machine.cc)
add_library(stand_in_cudart SHARED cudart.cc)
add_library(stand_in_nccl SHARED exchange.cc nccl.cc)
add_library(stand_in_nvml SHARED nvml.cc)
set_target_properties(stand_in_cudart PROPERTIES
  OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR})
set_target_properties(stand_in_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
foreach(part machine cudart nccl nvml)
  convoy_configure_target(stand_in_${part})
  target_compile_options(stand_in_${part} PRIVATE -O2)  # It does the arithmetic of whole buckets.
endforeach()
target_include_directories(stand_in_machine SYSTEM PUBLIC
  ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(stand_in_machine PRIVATE Threads::Threads)
target_link_libraries(stand_in_cudart PUBLIC stand_in_machine)
target_link_libraries(stand_in_nccl PUBLIC stand_in_machine)
target_link_libraries(stand_in_nvml PUBLIC stand_in_machine)

# conda's compiler puts its own folder first in every RPATH, and the real libraries may lie there.
# An empty library whose soname is a stand-in's full path has the loader take that one beforehand.
add_library(stand_in INTERFACE)
file(CONFIGURE OUTPUT empty.c CONTENT "\n")
foreach(part cudart nccl nvml)
  add_library(${part}_by_path SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(${part}_by_path PROPERTIES NO_SONAME ON)
  target_link_options(${part}_by_path PRIVATE LINKER:-soname,$<TARGET_SONAME_FILE:stand_in_${part}>)
  target_link_libraries(stand_in INTERFACE ${part}_by_path stand_in_${part})
endforeach()
target_link_options(stand_in INTERFACE LINKER:--no-as-needed)
