convoy_add_program(convoy-bench-input SOURCES input_benchmark.cc LIBRARIES mnist_data)
