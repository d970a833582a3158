# Builds the installed copy of examples/starter, and trains with the installed launcher.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

# Unoptimized, which halves the compiler's time.
configure(${prefix}/share/convoy/starter -DCMAKE_BUILD_TYPE=None)
build(--target starter)
set(ENV{OMP_NUM_THREADS} 1)
run(${prefix}/bin/convoy run -n 2 --run-dir run -- build/starter)
expect_output("Test accuracy (0\\.9[5-9][0-9]*|1)\n")
run(${prefix}/bin/convoy status run --json)
expect_output("\"state\": ?\"finished\"")

file(REMOVE_RECURSE ${scratch})
