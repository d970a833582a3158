convoy_add_library(torch
  SOURCES
    autograd_sync.cc
    data_parallel.cc
    dataset_probe.cc
    evaluation_mode.cc
    generator_state.cc
    gradient_claims.cc
    gradient_hooks.cc
    group_options.cc
    master_weights.cc
    micro_batch_weights.cc
    model_state.cc
    model_view.cc
    modules.cc
    optimizer_backup.cc
    optimizer_groups.cc
    optimizer_kind.cc
    optimizer_state.cc
    private_randomness.cc
    program_values.cc
    replica.cc
    schedulers.cc
    script_attributes.cc
    script_module.cc
    sharded_update.cc
    sliced_gradients.cc
    state.cc
    tensors.cc
    weight_average.cc
    weight_snapshot.cc
  PUBLIC convoy::convoy ${TORCH_LIBRARIES}
  PRIVATE absl::cleanup)
# Nothing calls the code that gives a pipeline's map its own random numbers, so ask for it by name.
target_link_options(convoy_torch INTERFACE LINKER:--undefined=kConvoyHasPrivateRandomness)

if(TARGET torch_cuda)
  target_sources(convoy_torch PRIVATE cuda.cc)
else()
  target_sources(convoy_torch PRIVATE no_cuda.cc)
endif()
