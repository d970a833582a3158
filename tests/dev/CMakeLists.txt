add_test(NAME DevTest.TrainFallsBackToTheLanguageModelWithoutData
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/train_test.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(DevTest.TrainFallsBackToTheLanguageModelWithoutData PROPERTIES
  TIMEOUT 60 SKIP_REGULAR_EXPRESSION "^Skipped")
