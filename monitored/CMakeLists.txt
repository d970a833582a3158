convoy_add_library(monitored
  SOURCES coordinated_session.cc coordinator.cc hook.cc monitored_session.cc queue.cc
          queue_runner.cc recoverable_session.cc vote.cc
          chief_only.cc metric_sums.cc summary.cc trigger.cc
  PUBLIC convoy::session_manager
  PRIVATE ZLIB::ZLIB)
