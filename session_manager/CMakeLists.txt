convoy_add_library(session_manager
  SOURCES
    arbiter.cc
    failure_protocol.cc
    job.cc
    job_runtime.cc
    op.cc
    run_plan.cc
    scaffold.cc
    session.cc
    session_manager.cc
  PUBLIC convoy::collectives convoy::checkpoint)
