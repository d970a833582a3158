convoy_add_test(formats_test SOURCES safetensors_test.cc LIBRARIES convoy::checkpoint)
convoy_add_test(store_test SOURCES store_test.cc LIBRARIES convoy::checkpoint)
