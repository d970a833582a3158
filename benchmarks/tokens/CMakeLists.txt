convoy_add_program(convoy-bench-tokens SOURCES tokens_benchmark.cc LIBRARIES convoy::input)
