convoy_add_library(hooks
  SOURCES
    audit.cc
    checkpoint_saver.cc
    early_stopping.cc
    evaluate.cc
    evaluation_hook.cc
    feed.cc
    final_ops.cc
    follow_run.cc
    keep_best.cc
    learning_rate.cc
    logging.cc
    metric_watcher.cc
    monitored_training_session.cc
    nan_check_at_saves.cc
    nan_guard.cc
    performance_meter.cc
    performance_text.cc
    periodic_hook.cc
    profiler.cc
    progress.cc
    replica_check.cc
    rollback_journal.cc
    run_record/record_file.cc
    run_record/record_hook.cc
    run_record/secrets.cc
    session_sinks.cc
    snapshot_step.cc
    step_counter.cc
    stop_at_step.cc
    straggler.cc
    summary_saver.cc
    threads_hook.cc
  PROTOS replica_check.proto
  PUBLIC convoy::metrics
  PRIVATE convoy::remote nlohmann_json::nlohmann_json)
