convoy_add_library(state
  SOURCES
    background_save.cc
    checkpoint_loader.cc
    checkpointer.cc
    differing_copies.cc
    float_conversion.cc
    initial_state.cc
    library_streams.cc
    loaded_state.cc
    other_run.cc
    resume.cc
    rounding_settings.cc
    run_access.cc
    snapshot.cc
    warm_start.cc
    loan/gpu_loan.cc
    loan/host_loan.cc
    loan/snapshot_loan.cc
    loan/write_trap.cc
  PROTOS messages.proto
  PUBLIC convoy::job)
