find_package(Python3 3.11 QUIET COMPONENTS Interpreter)

# add_docs_test(NAME PYTHON_ARGUMENTS...)
function(add_docs_test name)
  set(command ${CMAKE_COMMAND} -E echo "Skipped: this takes Python 3.11 or later.")
  if(Python3_FOUND)
    set(command Python3::Interpreter -B -m ${ARGN})
  endif()
  add_test(NAME DocsTest.${name} COMMAND ${command}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_EXPAND_LISTS)
  set_tests_properties(DocsTest.${name} PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "^Skipped"
    ENVIRONMENT "UCX_MEM_EVENTS=no;CONVOY_PROGRAMS=${PROJECT_BINARY_DIR}/bin")
endfunction()

add_docs_test(LinksLeadSomewhereAndNoCodeEscapes unittest tests.docs.pages_test)
add_docs_test(TheReferenceAgreesWithThePrograms unittest tests.docs.reference_test)

if(CONVOY_WITH_TORCH AND Python3_FOUND)
  # Only the test builds this target, so that a slip in the docs cannot break the build.
  file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)
  add_custom_command(OUTPUT blocks.cc
    COMMAND Python3::Interpreter -B -m tests.docs.join_blocks ${CMAKE_CURRENT_BINARY_DIR}/blocks.cc
    DEPENDS ${pages} join_blocks.py pages.py
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
  add_library(docs_blocks OBJECT EXCLUDE_FROM_ALL blocks.cc)
  convoy_configure_target(docs_blocks)
  target_link_libraries(docs_blocks PRIVATE convoy::torch convoy::testing GTest::gmock MPI::MPI_CXX)
  # Examples leave names unused, and reuse those of earlier examples.
  target_compile_options(docs_blocks PRIVATE -O0 -Wno-all -Wno-extra -Wno-shadow -Wno-conversion
    -Werror=unused-result)
  add_test(NAME DocsTest.EveryBlockOfCodeCompiles
    COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target docs_blocks)
  set_tests_properties(DocsTest.EveryBlockOfCodeCompiles PROPERTIES TIMEOUT 300)
endif()
