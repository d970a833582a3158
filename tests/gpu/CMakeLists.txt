add_subdirectory(stand_in)

convoy_add_test(gpu_stand_in_test
  SOURCES device_choice_test.cc failures_test.cc flat_exchange_test.cc late_guards_test.cc
          performance_test.cc planted_test.cc snapshot_test.cc step_counts_test.cc
          sub_groups_test.cc to_gpu_test.cc
  LIBRARIES convoy::input convoy::optimizer convoy::testing stand_in)

if(CONVOY_SANITIZE STREQUAL "thread")
  return()  # The rest starts processes, or repeats for minutes what the tests above cover.
endif()

# Each program is compiled once, and linked to the real libraries and to the stand-in.
add_library(gpu_conformance_objects OBJECT conformance.cc)
convoy_configure_target(gpu_conformance_objects)
convoy_use_cuda_headers(SOURCES conformance.cc programs_test.cc)
target_compile_options(gpu_conformance_objects PRIVATE -O0)
target_link_libraries(gpu_conformance_objects PUBLIC convoy::optimizer convoy_test_ranks)
convoy_add_test_program(gpu_conformance LIBRARIES gpu_conformance_objects convoy_gpu_libraries)
convoy_add_test_program(stand_in_conformance LIBRARIES gpu_conformance_objects stand_in)

convoy_add_test(gpu_programs_test
  SOURCES programs_test.cc
  LIBRARIES convoy::collectives nlohmann_json::nlohmann_json
  ON_GPU RealGpu*)
add_custom_target(gpu_tests DEPENDS gpu_programs_test)

# Tells the tests where a program is, and has it built with them.
function(give_program macro target)
  add_dependencies(gpu_programs_test ${target})
  target_compile_definitions(gpu_programs_test PRIVATE ${macro}="$<TARGET_FILE:${target}>")
endfunction()
give_program(CONVOY_GPU_CONFORMANCE gpu_conformance)
give_program(CONVOY_STAND_IN_CONFORMANCE stand_in_conformance)

if(TARGET convoy-cuda AND TARGET convoy)
  convoy_add_test_program(stand_in_example
    SOURCES example_launch.cc
    LIBRARIES spirals_program stand_in)
  target_compile_options(stand_in_example PRIVATE -O2)
  give_program(CONVOY_PROGRAM convoy)
  give_program(CONVOY_STAND_IN_CUDART stand_in_cudart)
  give_program(CONVOY_STAND_IN_NCCL stand_in_nccl)
  give_program(CONVOY_CUDA_EXAMPLE convoy-cuda)
  give_program(CONVOY_STAND_IN_EXAMPLE stand_in_example)
endif()
if(TARGET convoy-lm)
  give_program(CONVOY_LM convoy-lm)
  target_compile_definitions(gpu_programs_test PRIVATE
    CONVOY_TORCH_HAS_CUDA=$<TARGET_EXISTS:torch_cuda>)
endif()

if(TARGET convoy-bench-nccl)
  convoy_add_test_program(stand_in_benchmark
    SOURCES ${PROJECT_SOURCE_DIR}/benchmarks/gpu/nccl_benchmark.cc
    LIBRARIES convoy::session_manager stand_in)
  give_program(CONVOY_NCCL_BENCHMARK convoy-bench-nccl)
  give_program(CONVOY_STAND_IN_BENCHMARK stand_in_benchmark)
endif()
