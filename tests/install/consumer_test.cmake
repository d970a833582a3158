# Builds and runs the test of an example's hook against the installed tree.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

file(COPY ${CMAKE_CURRENT_LIST_DIR}/consumer/ ${SOURCE_DIR}/examples/hooks/good_steps.h
  ${SOURCE_DIR}/examples/hooks/good_steps_test.cc DESTINATION ${scratch})
configure(.)
build()
run(build/good_steps_test)
expect_output("PASSED  \\] 1 test")

execute_process(COMMAND ${CMAKE_COMMAND} ${scratch}/build -DCMAKE_DISABLE_FIND_PACKAGE_leveldb=ON
  OUTPUT_QUIET ERROR_VARIABLE output)
expect_output("dependencies were not found: leveldb")

file(REMOVE_RECURSE ${scratch})
