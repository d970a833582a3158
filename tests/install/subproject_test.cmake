# Configures a project that has convoy inside it. Building it would take as long as convoy does.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

configure(${CMAKE_CURRENT_LIST_DIR}/outer -DSOURCE_DIR=${SOURCE_DIR}
  -DCONVOY_WITH_TORCH=${WITH_TORCH})
run(${CMAKE_COMMAND} --install build --prefix installed)
if(EXISTS ${scratch}/installed)
  message(FATAL_ERROR "The outer project installs convoy's files:\n${output}")
endif()

file(REMOVE_RECURSE ${scratch})
