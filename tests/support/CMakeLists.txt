add_library(convoy_test_support STATIC files.cc process.cc)
convoy_configure_target(convoy_test_support)
target_compile_options(convoy_test_support PRIVATE -O0)
target_link_libraries(convoy_test_support PUBLIC convoy::core GTest::gmock)
target_compile_definitions(convoy_test_support PRIVATE CONVOY_MPIEXEC="${MPIEXEC_EXECUTABLE}")

add_library(convoy_test_ranks STATIC ranks.cc)
convoy_configure_target(convoy_test_ranks)
target_compile_options(convoy_test_ranks PRIVATE -O0)
target_link_libraries(convoy_test_ranks PUBLIC convoy::testing convoy_test_support)

add_library(convoy_test_scenario STATIC scenario.cc)
convoy_configure_target(convoy_test_scenario)
target_compile_options(convoy_test_scenario PRIVATE -O0)
target_link_libraries(convoy_test_scenario PUBLIC convoy::hooks convoy_test_ranks)

add_library(convoy_test_stored_runs STATIC stored_runs.cc)
convoy_configure_target(convoy_test_stored_runs)
target_compile_options(convoy_test_stored_runs PRIVATE -O0)
target_link_libraries(convoy_test_stored_runs PUBLIC convoy::checkpoint convoy_test_support)
target_compile_definitions(convoy_test_stored_runs PRIVATE
  CONVOY_STORED_RUNS="${PROJECT_SOURCE_DIR}/tests/fixtures")

add_library(convoy_test_servers STATIC http_server.cc minio_server.cc s3_server.cc)
convoy_configure_target(convoy_test_servers)
target_compile_options(convoy_test_servers PRIVATE -O0)
target_link_libraries(convoy_test_servers PUBLIC convoy::remote convoy_test_support)
