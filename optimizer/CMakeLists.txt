convoy_add_library(optimizer
  SOURCES
    fused_update.cc
    gradient_check.cc
    host_kernels.cc
    kernels.cc
    sharded_optimizer.cc
    slice_optimizer.cc
    weight_gather.cc
  PUBLIC convoy::session_manager)
# No fused multiply-add, so that a run resumes with the same bits on another processor.
set_source_files_properties(host_kernels.cc PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math;-fno-math-errno"
  SKIP_PRECOMPILE_HEADERS ON)
