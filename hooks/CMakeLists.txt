convoy_add_library(hooks
  SOURCES audit.cc
          checkpoint_saver.cc logging.cc monitored_training_session.cc nan_guard.cc progress.cc
          step_counter.cc stop_at_step.cc
  PUBLIC convoy::monitored)
