convoy_add_program(convoy-bench-nccl
  SOURCES nccl_benchmark.cc
  LIBRARIES convoy::session_manager convoy_gpu_libraries)
convoy_use_cuda_headers(SOURCES nccl_benchmark.cc)
