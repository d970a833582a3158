convoy_add_test(session_test SOURCES session_test.cc job_test.cc LIBRARIES convoy_test_ranks)
