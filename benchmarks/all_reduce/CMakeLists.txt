convoy_add_program(convoy-bench-all-reduce
  SOURCES all_reduce_benchmark.cc
  LIBRARIES convoy::session_manager MPI::MPI_CXX)
