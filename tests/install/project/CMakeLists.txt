# A user's project, which install_test.cmake builds beside a copy of examples/hooks' test.
cmake_minimum_required(VERSION 3.25)
project(my_hooks LANGUAGES C CXX)

find_package(convoy 0.1 REQUIRED)
find_package(GTest CONFIG REQUIRED)
add_executable(good_steps_test good_steps_test.cc)
target_link_libraries(good_steps_test PRIVATE convoy::convoy convoy::testing GTest::gtest_main)

if(WITH_TORCH)
  find_package(convoy REQUIRED COMPONENTS torch)
  add_executable(with_torch with_torch.cc)
  # All of the adapter, so that all that it needs must be found.
  target_link_libraries(with_torch PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,convoy::torch>")
endif()
