convoy_add_program(convoy
  SOURCES
    audit.cc
    compare.cc
    diff.cc
    elements.cc
    export.cc
    export_file.cc
    export_folder.cc
    held_signals.cc
    inspect.cc
    main.cc
    model_description.cc
    printable_stream.cc
    records.cc
    sources.cc
    status.cc
    verify.cc
  LIBRARIES convoy::input convoy::launch absl::cleanup CLI11::CLI11 nlohmann_json::nlohmann_json)
# It calls no MPI, and loading one that has UCX takes 0.4 s.
target_link_options(convoy PRIVATE LINKER:--as-needed)
add_dependencies(convoy convoy-doctor-rank)
