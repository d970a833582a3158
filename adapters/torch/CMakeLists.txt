convoy_add_library(torch
  SOURCES autograd_sync.cc data_parallel.cc gradient_hooks.cc optimizer_state.cc tensors.cc
  PUBLIC convoy::convoy ${TORCH_LIBRARIES}
  PRIVATE absl::cleanup)
