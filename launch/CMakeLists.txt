# Apart from the program, for its tests.
convoy_add_library(hosts SOURCES hosts.cc mpi_folders.cc PUBLIC convoy::core)

convoy_add_program(convoy
  SOURCES
    agent.cc
    attempt.cc
    audit.cc
    compare.cc
    diff.cc
    doctor.cc
    elements.cc
    export.cc
    failed_start.cc
    inspect.cc
    job_output.cc
    main.cc
    mpirun.cc
    printable_stream.cc
    process.cc
    records.cc
    run.cc
    shield.cc
    sources.cc
    staged_file.cc
    status.cc
    verify.cc
  LIBRARIES
    convoy::hosts
    convoy::input
    convoy::session_manager
    absl::cleanup
    CLI11::CLI11
    nlohmann_json::nlohmann_json
)
# It calls no MPI, and loading one that has UCX takes 0.4 s.
target_link_options(convoy PRIVATE LINKER:--as-needed)
set_source_files_properties(mpirun.cc PROPERTIES
  COMPILE_DEFINITIONS CONVOY_MPIEXEC="${MPIEXEC_EXECUTABLE}")

convoy_add_program(convoy-doctor-rank
  SOURCES doctor_rank.cc LIBRARIES convoy::session_manager ${CMAKE_DL_LIBS})
add_dependencies(convoy convoy-doctor-rank)
