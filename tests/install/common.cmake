# For the scripts of this folder, which CTest runs in its counterpart in the build.
include(${CMAKE_CURRENT_BINARY_DIR}/settings.cmake)

# Where tree_test.cmake leaves the installed tree.
set(prefix "${CMAKE_CURRENT_BINARY_DIR}/moved tree")

# The script's own folder. It stays after a failure.
cmake_path(GET CMAKE_SCRIPT_MODE_FILE STEM scratch)
set(scratch ${CMAKE_CURRENT_BINARY_DIR}/${scratch})
file(REMOVE_RECURSE ${scratch})
file(MAKE_DIRECTORY ${scratch})

# Leaves what it printed in `output`.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch}
    RESULT_VARIABLE result OUTPUT_VARIABLE out ERROR_VARIABLE out)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${ARGN} ended with ${result}:\n${out}")
  endif()
  set(output "${out}" PARENT_SCOPE)
endfunction()

function(expect_output pattern)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "Expected \"${pattern}\" in:\n${output}")
  endif()
endfunction()

# configure(SOURCE [OPTION...]) configures a user's project in the scratch folder's build/.
function(configure source)
  file(WRITE ${scratch}/paths.cmake
    "set(CMAKE_PREFIX_PATH [[${prefix};${DEPENDENCIES}]] CACHE STRING \"\")")
  run(${CMAKE_COMMAND} -S ${source} -B build -G ${GENERATOR} -C paths.cmake
    -DCMAKE_CXX_COMPILER=${COMPILER} ${ARGN})
endfunction()

# One job, since CTest runs other tests meanwhile.
macro(build)
  run(${CMAKE_COMMAND} --build build --parallel 1 ${ARGN})
endmacro()
