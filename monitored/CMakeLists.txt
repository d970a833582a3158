convoy_add_library(monitored
  SOURCES coordinated_session.cc coordinator.cc hook.cc monitored_session.cc queue.cc
          queue_runner.cc recoverable_session.cc vote.cc
  PUBLIC convoy::session_manager)
