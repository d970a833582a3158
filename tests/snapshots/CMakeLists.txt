convoy_add_test_program(snapshot_trainer
  SOURCES trainer.cc
  LIBRARIES convoy::convoy protobuf::libprotobuf)
convoy_add_test(snapshots_test
  SOURCES giving_up_test.cc guards_test.cc hosts_test.cc memory_test.cc parts_test.cc restart_test.cc
  LIBRARIES convoy::launch convoy::session_manager nlohmann_json::nlohmann_json
            protobuf::libprotobuf)
add_dependencies(snapshots_test convoy snapshot_trainer)
target_compile_definitions(snapshots_test PRIVATE
  CONVOY_PROGRAM="$<TARGET_FILE:convoy>" CONVOY_TRAINER="$<TARGET_FILE:snapshot_trainer>"
  CONVOY_TEST_HOSTS="${PROJECT_SOURCE_DIR}/tests/tools/test-hosts")

if(TARGET stand_in_example)
  target_sources(snapshots_test PRIVATE gpu_test.cc)
  add_dependencies(snapshots_test stand_in_example stand_in_cudart stand_in_nccl)
  target_compile_definitions(snapshots_test PRIVATE
    CONVOY_STAND_IN_EXAMPLE="$<TARGET_FILE:stand_in_example>"
    CONVOY_STAND_IN_CUDART="$<TARGET_FILE:stand_in_cudart>"
    CONVOY_STAND_IN_NCCL="$<TARGET_FILE:stand_in_nccl>")
endif()
