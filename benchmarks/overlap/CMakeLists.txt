convoy_add_program(convoy-bench-overlap
  SOURCES overlap_benchmark.cc
  LIBRARIES convoy::session_manager)
