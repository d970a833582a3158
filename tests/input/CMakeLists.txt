convoy_add_test(input_test SOURCES sampler_test.cc LIBRARIES convoy::convoy convoy_test_ranks)
