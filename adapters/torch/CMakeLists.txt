convoy_add_library(torch
  SOURCES
    autograd_sync.cc
    data_parallel.cc
    generator_state.cc
    gradient_hooks.cc
    master_weights.cc
    modules.cc
    optimizer_state.cc
    replica.cc
    script_module.cc
    sharded_update.cc
    sliced_gradients.cc
    tensors.cc
    weight_snapshot.cc
  PUBLIC convoy::convoy ${TORCH_LIBRARIES}
  PRIVATE absl::cleanup)

if(TARGET torch_cuda)
  target_sources(convoy_torch PRIVATE cuda.cc)
else()
  target_sources(convoy_torch PRIVATE no_cuda.cc)
endif()
