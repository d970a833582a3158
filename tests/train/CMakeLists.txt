if(Torch_VERSION VERSION_GREATER_EQUAL 2.10)
  set(with_model WITH_MODEL MpiTrainProgramTest.*)
endif()
convoy_add_test(train_test
  SOURCES parts_test.cc program_test.cc
  LIBRARIES convoy_train_parts convoy::testing nlohmann_json::nlohmann_json
  ${with_model})
add_dependencies(train_test convoy convoy-train)
target_compile_definitions(train_test PRIVATE
  CONVOY_COMMAND="$<TARGET_FILE:convoy>"
  CONVOY_TRAIN="$<TARGET_FILE:convoy-train>")
