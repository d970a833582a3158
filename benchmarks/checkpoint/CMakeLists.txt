convoy_add_program(convoy-bench-checkpoint
  SOURCES checkpoint_benchmark.cc
  LIBRARIES convoy::session_manager)
