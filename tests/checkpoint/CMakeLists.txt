convoy_add_test(formats_test SOURCES safetensors_test.cc LIBRARIES convoy::checkpoint)
