find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME BenchmarkHarnessTest
    COMMAND Python3::Interpreter -B -m unittest tests/benchmarks/harness_test.py
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
else()
  add_test(NAME BenchmarkHarnessTest
    COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this takes Python 3.11 or later.")
endif()
set_tests_properties(BenchmarkHarnessTest PROPERTIES TIMEOUT 60 SKIP_REGULAR_EXPRESSION "^Skipped")
