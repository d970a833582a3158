convoy_add_library(optimizer
  SOURCES
    gradient_clip.cc
    host_kernels.cc
    sharded_optimizer.cc
    slice_optimizer.cc
  PUBLIC convoy::session_manager)
# No fused multiply-add, so that a run resumes with the same bits on another processor.
set_source_files_properties(host_kernels.cc PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math;-fno-math-errno"
  SKIP_PRECOMPILE_HEADERS ON)
