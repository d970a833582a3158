convoy_add_test(core_test SOURCES core_test.cc printable_test.cc LIBRARIES convoy::core)
convoy_add_test(draft_test SOURCES draft_test.cc LIBRARIES convoy::core)
