# A sanitizer makes no difference to the docs.
if(CONVOY_SANITIZE)
  return()
endif()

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

if(CONVOY_WITH_TORCH)
  # What a user's program would be compiled with. A test and not a target, so that a slip in the
  # docs cannot break the build.
  add_library(docs_flags INTERFACE)
  target_link_libraries(docs_flags INTERFACE
    convoy::torch convoy::testing GTest::gtest MPI::MPI_CXX)
  set(includes $<REMOVE_DUPLICATES:$<TARGET_PROPERTY:docs_flags,INTERFACE_INCLUDE_DIRECTORIES>>)
  set(definitions $<TARGET_PROPERTY:docs_flags,INTERFACE_COMPILE_DEFINITIONS>)
  add_docs_test(EveryBlockOfCodeCompiles tests.docs.compile_blocks
    ${CMAKE_CXX_COMPILER} -std=c++20
    "-I$<JOIN:${includes},$<SEMICOLON>-I>"
    "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},$<SEMICOLON>-D>>")
endif()
