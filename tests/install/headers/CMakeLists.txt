# headers_test.cmake writes the sources, each of which only includes headers.
cmake_minimum_required(VERSION 3.25)
project(headers LANGUAGES CXX)
find_package(convoy REQUIRED)
link_libraries(convoy::convoy convoy::testing $<TARGET_NAME_IF_EXISTS:convoy::torch>)

file(GLOB_RECURSE sources convoy/*.cc)
add_library(alone OBJECT ${sources})
target_compile_options(alone PRIVATE -fsyntax-only)

# Prints each header that the preprocessor opens.
add_library(together OBJECT all.cc)
target_compile_options(together PRIVATE -E -H)
