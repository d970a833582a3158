add_test(NAME StructureTest.FoldersUseOnlyEachOthersInterfaces
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/includes_test.cmake)
set_tests_properties(StructureTest.FoldersUseOnlyEachOthersInterfaces PROPERTIES TIMEOUT 60)

add_test(NAME StructureTest.NoTwoHeadersDefineTheSameType
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/names_test.cmake)
set_tests_properties(StructureTest.NoTwoHeadersDefineTheSameType PROPERTIES TIMEOUT 60)
