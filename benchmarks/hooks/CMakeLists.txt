convoy_add_program(convoy-bench-hooks
  SOURCES hooks_benchmark.cc
  LIBRARIES convoy::hooks convoy::testing)
