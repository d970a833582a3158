# libtorch has one random generator for a process, so these ranks are processes.
convoy_add_test_program(torch_equivalence
  SOURCES equivalence.cc training_aids.cc
  LIBRARIES convoy::torch convoy_test_support)
convoy_add_test_program(torch_trainer SOURCES trainer.cc LIBRARIES convoy::torch)

convoy_add_test(torch_test SOURCES torch_test.cc)
add_dependencies(torch_test torch_equivalence torch_trainer convoy)
target_compile_definitions(torch_test PRIVATE
  CONVOY_COMMAND="$<TARGET_FILE:convoy>"
  CONVOY_EQUIVALENCE="$<TARGET_FILE:torch_equivalence>"
  CONVOY_TRAINER="$<TARGET_FILE:torch_trainer>")
