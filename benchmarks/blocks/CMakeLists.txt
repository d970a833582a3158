convoy_add_program(convoy-bench-blocks SOURCES blocks_benchmark.cc LIBRARIES convoy::torch)
