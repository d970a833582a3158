convoy_add_program(convoy-bench-plain
  SOURCES plain_training.cc
  LIBRARIES mnist_data lm_text MPI::MPI_CXX ${TORCH_LIBRARIES})
