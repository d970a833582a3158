convoy_add_program(convoy-bench-webdataset SOURCES webdataset_benchmark.cc LIBRARIES images_data)
