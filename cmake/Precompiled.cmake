# Precompiled headers. Parsing headers is most of the time of a build, and libtorch's take the longest.
#
# A precompiled header serves only code that is compiled as it was. So there are four: with and
# without libtorch, each for the optimized code and for the tests, which are compiled with -O0.

function(convoy_use_precompiled_headers target)
  if(target MATCHES "^convoy_precompiled")
    return()
  endif()
  set(owner convoy_precompiled)
  set(libraries absl::statusor)
  set(options -fPIC -pthread)
  set(headers <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <filesystem>
    <functional> <map> <memory> <mutex> <optional> <random> <set> <span> <string> <thread> <vector>
    <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_format.h>
    <absl/strings/str_join.h> <absl/strings/str_split.h> <absl/time/time.h>)

  get_target_property(own_options ${target} COMPILE_OPTIONS)
  list(FILTER own_options INCLUDE REGEX "^-O")
  list(POP_BACK own_options level)
  get_target_property(links ${target} LINK_LIBRARIES)
  if(CONVOY_SANITIZE AND CMAKE_BUILD_TYPE STREQUAL "Debug" AND CONVOY_BUILD_TESTS
     AND links MATCHES "torch(;|$)")
    set(level -O0)  # Nothing is optimized there, so the adapter shares the tests' header.
  endif()
  if(level STREQUAL "-O0" AND TARGET GTest::gmock)
    string(APPEND owner _for_tests)
    list(APPEND options -O0)
    list(APPEND libraries GTest::gmock convoy::core)
    list(APPEND headers <gmock/gmock.h> <convoy/convoy.h>)
    # Also for the tests' programs that do not link to these.
    target_compile_definitions(${target} PRIVATE
      $<TARGET_PROPERTY:GTest::gmock,INTERFACE_COMPILE_DEFINITIONS>)
    target_compile_options(${target} PRIVATE
      $<TARGET_PROPERTY:GTest::gmock,INTERFACE_COMPILE_OPTIONS>)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  elseif(level STREQUAL "-O0")
    return()
  endif()
  if(links MATCHES "torch(;|$)")
    string(APPEND owner _with_torch)
    list(APPEND libraries convoy::libtorch)
    list(APPEND headers <torch/torch.h> <torch/script.h>)
  endif()

  if(NOT TARGET ${owner})
    file(CONFIGURE OUTPUT ${owner}.cc CONTENT "")
    add_library(${owner} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${owner}.cc)
    # CMake needs a source here, whose object nothing uses. Compiling it would take ten seconds.
    set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${owner}.cc PROPERTIES COMPILE_OPTIONS -E)
    convoy_configure_target(${owner})
    target_compile_options(${owner} PRIVATE ${options})
    target_link_libraries(${owner} PRIVATE ${libraries})
    target_precompile_headers(${owner} PRIVATE ${headers})
  endif()
  # A file with options of its own gets a warning, and parses the headers again. The last option
  # lets ccache keep the results.
  target_compile_options(${target} PRIVATE ${options} -Wno-error=invalid-pch
    $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
  target_precompile_headers(${target} REUSE_FROM ${owner})
endfunction()
