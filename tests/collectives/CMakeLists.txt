convoy_add_test_program(collectives_conformance
  SOURCES conformance.cc
  LIBRARIES convoy::optimizer convoy_test_ranks GTest::gmock)

convoy_add_test(collectives_test
  SOURCES back_ends_test.cc collectives_test.cc large_group_test.cc
  LIBRARIES convoy_test_ranks)
add_dependencies(collectives_test collectives_conformance)
target_compile_definitions(collectives_test PRIVATE
  CONVOY_CONFORMANCE="$<TARGET_FILE:collectives_conformance>"
  CONVOY_TEST_HOSTS="${PROJECT_SOURCE_DIR}/tests/tools/test-hosts"
  CONVOY_MPIEXEC="${MPIEXEC_EXECUTABLE}")
