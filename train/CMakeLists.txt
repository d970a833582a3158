# All that needs no libtorch, which tests link too.
add_library(convoy_train_parts STATIC
  config_file.cc
  data.cc
  flags.cc
  mapped_file.cc
  sample_file.cc
  schedule.cc
  token_inputs.cc
  warm_start.cc)
convoy_configure_target(convoy_train_parts)
target_link_libraries(convoy_train_parts PUBLIC convoy_program)

if(CONVOY_WITH_TORCH AND Torch_VERSION VERSION_GREATER_EQUAL 2.10)
  convoy_add_program(convoy-train
    SOURCES main.cc torch_learner.cc training.cc
    LIBRARIES convoy::torch convoy_train_parts)
elseif(CONVOY_WITH_TORCH)
  convoy_add_program(convoy-train SOURCES main.cc no_learner.cc training.cc LIBRARIES convoy_train_parts)
  set_source_files_properties(no_learner.cc PROPERTIES
    COMPILE_DEFINITIONS LIBTORCH_OF_BUILD="${Torch_VERSION}")
else()
  set_target_properties(convoy_train_parts PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
