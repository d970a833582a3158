# The settings that every target of the project shares.
function(convoy_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF
    POSITION_INDEPENDENT_CODE ON
    COMPILE_WARNING_AS_ERROR ${CONVOY_WARNINGS_AS_ERRORS})
  # Private headers are included by their path from the root.
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Options structs are filled by designated initializers, which leave fields out on purpose.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
    -Wno-missing-field-initializers)
  if(CONVOY_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${CONVOY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${CONVOY_SANITIZE})
  endif()
endfunction()

# convoy_add_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
# Makes convoy::NAME, whose public headers are in the calling folder's include/.
function(convoy_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(convoy_${name} STATIC ${arg_SOURCES})
  add_library(convoy::${name} ALIAS convoy_${name})
  convoy_configure_target(convoy_${name})
  target_include_directories(convoy_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(convoy_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# convoy_add_program(NAME SOURCES ... LIBRARIES ...) makes bin/NAME in the build folder.
function(convoy_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  convoy_configure_target(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
endfunction()
