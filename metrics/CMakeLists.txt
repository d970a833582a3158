convoy_add_library(mlflow
  SOURCES
    mlflow/api.cc
    mlflow/courier.cc
    mlflow/keys.cc
    mlflow/ledger.cc
    mlflow/remote_run.cc
    mlflow/settings.cc
    mlflow/sink.cc
    mlflow/spool.cc
  PUBLIC convoy::metrics
  PRIVATE convoy::remote nlohmann_json::nlohmann_json)

convoy_add_library(metrics
  SOURCES
    json.cc
    json_lines_sink.cc
    metric_backlog.cc
    metric_file.cc
    open_sinks.cc
    prometheus/page.cc
    prometheus/page_server.cc
    prometheus/sinks.cc
    sink_writer.cc
    tensorboard_sink.cc
    terminal_sink.cc
  PROTOS backlog.proto events.proto
  PUBLIC convoy::monitored
  PRIVATE nlohmann_json::nlohmann_json)
# `convoy rollback` and `convoy fork` use the two file sinks. In one object with the rest, these
# files would make the command link MPI.
set_source_files_properties(json.cc json_lines_sink.cc metric_file.cc tensorboard_sink.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
