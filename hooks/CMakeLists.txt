# A target of its own, so that protoc's code is exempt from the project's warnings.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/hooks/events.pb.cc ${generated}/hooks/events.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=generated
          ${CMAKE_CURRENT_SOURCE_DIR}/events.proto
  DEPENDS events.proto
  VERBATIM)
add_library(convoy_hooks_protos STATIC ${generated}/hooks/events.pb.cc)
convoy_configure_target(convoy_hooks_protos)
target_compile_options(convoy_hooks_protos PRIVATE -w)
target_include_directories(convoy_hooks_protos SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(convoy_hooks_protos PUBLIC protobuf::libprotobuf)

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
    json_lines_sink.cc
    keep_best.cc
    learning_rate.cc
    logging.cc
    metric_watcher.cc
    monitored_training_session.cc
    nan_guard.cc
    output.cc
    periodic_hook.cc
    profiler.cc
    progress.cc
    replica_check.cc
    rollback_journal.cc
    sink_writer.cc
    step_counter.cc
    stop_at_step.cc
    straggler.cc
    summary_saver.cc
    tensorboard_sink.cc
    terminal_sink.cc
  PUBLIC convoy::monitored
  PRIVATE convoy_hooks_protos nlohmann_json::nlohmann_json)
