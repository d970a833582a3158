convoy_add_protos(hooks backlog events)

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
    json.cc
    json_lines_sink.cc
    keep_best.cc
    learning_rate.cc
    logging.cc
    metric_backlog.cc
    metric_file.cc
    metric_watcher.cc
    monitored_training_session.cc
    nan_check_at_saves.cc
    nan_guard.cc
    periodic_hook.cc
    profiler.cc
    progress.cc
    replica_check.cc
    rollback_journal.cc
    session_sinks.cc
    sink_writer.cc
    step_counter.cc
    stop_at_step.cc
    straggler.cc
    summary_saver.cc
    tensorboard_sink.cc
    terminal_sink.cc
    threads_hook.cc
  PUBLIC convoy::monitored
  PRIVATE convoy_hooks_protos nlohmann_json::nlohmann_json)
