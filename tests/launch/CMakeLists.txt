convoy_add_test(commands_test SOURCES commands_test.cc LIBRARIES convoy::checkpoint)
target_compile_definitions(commands_test PRIVATE
  CONVOY_PROGRAM="$<TARGET_FILE:convoy>" CONVOY_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
add_dependencies(commands_test convoy)

convoy_add_test_program(audited_program SOURCES audited_program.cc LIBRARIES convoy::convoy)
convoy_add_test(audit_test SOURCES audit_test.cc)
add_dependencies(audit_test audited_program convoy)
target_compile_definitions(audit_test PRIVATE
  CONVOY_COMMAND="$<TARGET_FILE:convoy>" CONVOY_AUDITED_PROGRAM="$<TARGET_FILE:audited_program>")
