convoy_add_library(collectives
  SOURCES collective.cc communicator.cc control_channel.cc engine.cc gradient_sync.cc group.cc
          link.cc mpi_fabric.cc mpi_world.cc reduce.cc shared_memory_fabric.cc this_host.cc
          thread_world.cc world.cc
  PUBLIC convoy::core
  PRIVATE MPI::MPI_CXX)
# No fused multiply-add: hosts with different vector units must get the same bits.
set_source_files_properties(reduce.cc PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")
