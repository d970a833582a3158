# A project to copy. With convoy installed in PREFIX:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   convoy run -n 2 --run-dir runs/starter -- build/starter
cmake_minimum_required(VERSION 3.25)
project(starter LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(convoy 0.1 REQUIRED COMPONENTS torch)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
endif()

add_executable(starter starter.cc)
target_link_libraries(starter PRIVATE convoy::torch)

# Only for comparison.
add_executable(plain plain.cc)
target_compile_features(plain PRIVATE cxx_std_20)
target_link_libraries(plain PRIVATE torch)
