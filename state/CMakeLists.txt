convoy_add_library(state
  SOURCES
    background_save.cc
    checkpoint_loader.cc
    checkpointer.cc
    differing_copies.cc
    disk_target.cc
    float_conversion.cc
    initial_state.cc
    library_streams.cc
    loaded_state.cc
    other_run.cc
    resume.cc
    rounding_settings.cc
    run_access.cc
    save_starter.cc
    slice_transfer.cc
    snapshot.cc
    warm_start.cc
    loan/gpu_loan.cc
    loan/host_loan.cc
    loan/snapshot_loan.cc
    loan/write_trap.cc
    memory/memory_snapshots.cc
    memory/memory_target.cc
    memory/resume_from_memory.cc
  PROTOS messages.proto
  PUBLIC convoy::job convoy::keeper)
