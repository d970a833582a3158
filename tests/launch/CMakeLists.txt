convoy_add_test(commands_test SOURCES commands_test.cc LIBRARIES convoy::checkpoint)
target_compile_definitions(commands_test PRIVATE
  CONVOY_PROGRAM="$<TARGET_FILE:convoy>" CONVOY_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
add_dependencies(commands_test convoy)
