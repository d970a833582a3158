convoy_add_program(convoy
  SOURCES
    audit.cc
    compare.cc
    diff.cc
    elements.cc
    export.cc
    export_file.cc
    export_folder.cc
    file_arguments.cc
    held_signals.cc
    inspect.cc
    launch_arguments.cc
    main.cc
    model_description.cc
    printable_stream.cc
    records.cc
    sources.cc
    verify.cc
    operate/arguments.cc
    operate/checkpoints.cc
    operate/fork.cc
    operate/logs.cc
    operate/metric_curve.cc
    operate/metric_files.cc
    operate/plot.cc
    operate/requests.cc
    operate/rollback.cc
    operate/running_job.cc
    operate/screen.cc
    operate/status.cc
    operate/status_text.cc
  LIBRARIES convoy::input convoy::launch convoy::metrics absl::cleanup CLI11::CLI11
            nlohmann_json::nlohmann_json)
# It calls no MPI, and loading one that has UCX takes 0.4 s.
target_link_options(convoy PRIVATE LINKER:--as-needed)
add_dependencies(convoy convoy-doctor-rank)
