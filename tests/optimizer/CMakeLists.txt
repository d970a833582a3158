convoy_add_test(optimizer_test
  SOURCES sharded_optimizer_test.cc
  LIBRARIES convoy::optimizer convoy_test_ranks)
