if(CONVOY_HAS_CUDA)
  convoy_add_program(convoy-bench-nccl
    SOURCES nccl_benchmark.cc
    LIBRARIES convoy::session_manager convoy_gpu_libraries)
  convoy_use_cuda_headers(SOURCES nccl_benchmark.cc)
endif()

if(CONVOY_WITH_TORCH AND Torch_VERSION VERSION_GREATER_EQUAL 2.4)
  convoy_add_program(convoy-bench-gpt2 SOURCES gpt2_benchmark.cc LIBRARIES convoy::torch)
elseif(CONVOY_WITH_TORCH)
  message(STATUS "convoy-bench-gpt2 is left out. It takes the fused AdamW of libtorch 2.4 or "
    "later, and this is ${Torch_VERSION}.")
endif()
