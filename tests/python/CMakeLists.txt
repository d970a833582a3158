# The tests of the Python package, which are in python/tests.
find_package(Python3 3.11 QUIET COMPONENTS Interpreter)

function(add_python_test name)
  if(Python3_FOUND AND Torch_VERSION VERSION_GREATER_EQUAL 2.10)
    add_test(NAME ${name} COMMAND Python3::Interpreter -B ${ARGN}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/python/tests)
  else()
    add_test(NAME ${name}
      COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this takes Python with PyTorch 2.10 or later.")
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_REGULAR_EXPRESSION "^Skipped"
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/python;CUDA_VISIBLE_DEVICES=-1")
endfunction()

add_python_test(PythonTest.ExportsTheSmallModel small_model.py ${small_model_dir})
set_tests_properties(PythonTest.ExportsTheSmallModel PROPERTIES FIXTURES_SETUP small_model)

if(NOT CONVOY_SANITIZE)
  add_python_test(PythonTest.Exporter -m unittest export_test)
  add_python_test(PythonTest.ReadsStoredRuns -m unittest runs_test)
  add_python_test(PythonTest.InstallsWithoutANetwork -m unittest install_test)
endif()
