convoy_add_library(session_manager
  SOURCES
    kept_values.cc
    op.cc
    parts.cc
    run_plan.cc
    saver.cc
    scaffold.cc
    session.cc
    session_manager.cc
    step.cc
    variable.cc
    warm_start.cc
  PUBLIC convoy::state
  PRIVATE absl::cleanup)
