# A project that fetches convoy, and fails to configure if that brings or changes too much.
cmake_minimum_required(VERSION 3.25)
project(outer LANGUAGES CXX)

# All of CMake's variables, with their values, and what every target of this folder gets.
function(list_settings result)
  get_cmake_property(names VARIABLES)
  list(FILTER names INCLUDE REGEX "^(CMAKE|BUILD|CPACK)_")
  foreach(name IN LISTS names)
    string(REPLACE ";" " " value "${${name}}")
    list(APPEND settings "${name}=${value}")
  endforeach()
  foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    list(APPEND settings "${name}=${value}")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

# A project may have looked for libtorch itself, on either side of convoy.
if(OWN_TORCH STREQUAL "before")
  find_package(Torch REQUIRED)
endif()

list_settings(before)
include(${FETCH_LINES})
list_settings(after)
list(REMOVE_ITEM after ${before})
# Enabling C, and looking for libraries, leave these.
list(FILTER after EXCLUDE REGEX "^CMAKE_(C_|HAVE_)")
if(after)
  message(FATAL_ERROR "convoy has set ${after}")
endif()

if(OWN_TORCH STREQUAL "after")
  find_package(Torch REQUIRED)
endif()

function(check_targets folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(FILTER targets EXCLUDE REGEX "^convoy")
  file(RELATIVE_PATH place ${convoy_SOURCE_DIR} ${folder})
  if(targets OR place MATCHES "^(benchmarks|examples|tests)")
    message(FATAL_ERROR "convoy adds ${place} ${targets}")
  endif()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    check_targets(${inner})
  endforeach()
endfunction()
check_targets(${convoy_SOURCE_DIR})

file(CONFIGURE OUTPUT main.cc CONTENT "int main() {}\n")
add_executable(outer main.cc)
target_link_libraries(outer PRIVATE ${TORCH_LIBRARIES}
  convoy::convoy convoy::testing $<$<BOOL:${CONVOY_WITH_TORCH}>:convoy::torch>)
