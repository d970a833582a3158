# Other libraries' headers, parsed once for the sanitizer builds, where parsing is most of the time.
# The other builds do without, since ccache keeps nothing that uses a precompiled header.

function(convoy_use_precompiled_headers target)
  set(headers <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <filesystem>
    <functional> <map> <memory> <mutex> <optional> <random> <set> <span> <string> <thread> <vector>
    <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/strings/str_format.h>
    <absl/strings/str_join.h> <absl/strings/str_split.h> <absl/time/time.h>)
  set(libraries absl::statusor)
  set(owner convoy_precompiled)
  if(TARGET GTest::gmock)
    list(APPEND headers <gmock/gmock.h>)
    list(APPEND libraries GTest::gmock)
    set(owner convoy_precompiled_for_tests)
    # Also for the tests' programs that do not link to it.
    target_compile_definitions(${target} PRIVATE
      $<TARGET_PROPERTY:GTest::gmock,INTERFACE_COMPILE_DEFINITIONS>)
  endif()

  # They serve only code that is compiled as they were. Other code warns, and parses them again.
  target_compile_options(${target} PRIVATE -fPIC -pthread -Wno-error=invalid-pch)
  if(NOT TARGET ${owner})
    file(CONFIGURE OUTPUT ${owner}.cc CONTENT "")
    add_library(${owner} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${owner}.cc)
    target_link_libraries(${owner} PRIVATE ${libraries})
    target_precompile_headers(${owner} PRIVATE ${headers})
    convoy_configure_target(${owner})
  endif()
  if(NOT target STREQUAL owner)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  endif()
endfunction()
