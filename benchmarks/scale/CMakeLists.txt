convoy_add_program(convoy-bench-scale
  SOURCES scale_benchmark.cc
  LIBRARIES convoy::hooks)
# Reaches the calls in convoy's static libraries, and none of MPI's.
target_link_options(convoy-bench-scale PRIVATE LINKER:--wrap=send)
