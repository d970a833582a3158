# What the starter leaves out: convoy without libtorch, convoy::testing, and a project without C.
cmake_minimum_required(VERSION 3.25)
project(my_hooks LANGUAGES CXX)

find_package(convoy 999 QUIET)
if(convoy_FOUND)
  message(FATAL_ERROR "convoy ${convoy_VERSION} passes for a later release.")
endif()
find_package(convoy 0.0.1 REQUIRED)  # It does for any earlier one.
find_package(convoy REQUIRED COMPONENTS testing)

find_package(GTest CONFIG REQUIRED)
add_executable(good_steps_test good_steps_test.cc)
target_link_libraries(good_steps_test PRIVATE convoy::convoy convoy::testing GTest::gtest_main)
