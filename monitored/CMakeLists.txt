convoy_add_library(monitored
  SOURCES
    chief_only.cc
    coordinated_session.cc
    coordinator.cc
    hook.cc
    hook_metrics.cc
    late_work.cc
    metric_sums.cc
    monitored_session.cc
    queue.cc
    queue_runner.cc
    recoverable_session.cc
    scaffold_additions.cc
    scaffold_hook.cc
    summary.cc
    trigger.cc
    vote.cc
  PROTOS metric_sums.proto
  PUBLIC convoy::session_manager
  PRIVATE ZLIB::ZLIB)
