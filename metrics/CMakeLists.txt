convoy_add_library(metrics
  SOURCES
    json.cc
    json_lines_sink.cc
    metric_backlog.cc
    metric_file.cc
    sink_writer.cc
    tensorboard_sink.cc
    terminal_sink.cc
  PROTOS backlog.proto events.proto
  PUBLIC convoy::monitored
  PRIVATE nlohmann_json::nlohmann_json)
