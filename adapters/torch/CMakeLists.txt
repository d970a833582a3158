convoy_add_library(torch
  SOURCES
    data_parallel.cc
    memory.cc
    replica.cc
    tensors.cc
    blocks/absent_parameters.cc
    blocks/block_gradients.cc
    blocks/block_module.cc
    blocks/block_passes.cc
    blocks/block_traffic.cc
    blocks/recomputation.cc
    blocks/reusable_memory.cc
    blocks/round_averaging.cc
    blocks/sliced_parameter.cc
    blocks/sliced_state.cc
    exported/exported_model.cc
    exported/exported_state.cc
    exported/input_check.cc
    exported/ready_gradients.cc
    gate/dispatch_keys.cc
    gate/tensor_gate.cc
    gradients/autograd_sync.cc
    gradients/gradient_claims.cc
    gradients/gradient_hooks.cc
    gradients/micro_batch_weights.cc
    gradients/sliced_gradients.cc
    input/dataset_probe.cc
    input/private_randomness.cc
    input/tensor_uploader.cc
    model/evaluation_mode.cc
    model/model_view.cc
    model/tied_names.cc
    model/weight_average.cc
    model/weight_snapshot.cc
    parts/part_averaging.cc
    parts/part_gradients.cc
    parts/part_loop.cc
    precision/autocast.cc
    script/script_attributes.cc
    script/script_module.cc
    state/generator_state.cc
    state/group_options.cc
    state/lending.cc
    state/model_state.cc
    state/modules.cc
    state/optimizer_kind.cc
    state/optimizer_state.cc
    state/program_values.cc
    state/schedulers.cc
    state/state.cc
    state/torch_streams.cc
    update/fused_updater.cc
    update/master_weights.cc
    update/model_check.cc
    update/optimizer_backup.cc
    update/optimizer_groups.cc
    update/sharded_updater.cc
    update/shared_weights.cc
    update/stepping_updater.cc
    update/stock_rules.cc
  PUBLIC convoy::convoy ${TORCH_LIBRARIES}
  PRIVATE absl::cleanup nlohmann_json::nlohmann_json ZLIB::ZLIB)
# Nothing calls the code that gives a pipeline's map its own random numbers, so ask for it by name.
target_link_options(convoy_torch INTERFACE LINKER:--undefined=kConvoyHasPrivateRandomness)

if(TARGET torch_cuda)
  target_sources(convoy_torch PRIVATE cuda.cc)
else()
  target_sources(convoy_torch PRIVATE no_cuda.cc)
endif()

if(Torch_VERSION VERSION_GREATER_EQUAL 2.10)
  target_sources(convoy_torch PRIVATE
    exported/package.cc exported/package_archive.cc exported/package_target.cc)
else()
  target_sources(convoy_torch PRIVATE exported/no_package.cc)
endif()
