add_library(convoy_test_support STATIC files.cc process.cc)
convoy_configure_target(convoy_test_support)
target_link_libraries(convoy_test_support PUBLIC convoy::core GTest::gmock)
target_compile_definitions(convoy_test_support PRIVATE CONVOY_MPIEXEC="${MPIEXEC_EXECUTABLE}")
