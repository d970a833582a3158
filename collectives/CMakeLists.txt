convoy_add_library(collectives
  SOURCES bucket_sync.cc collective.cc communicator.cc control_channel.cc engine.cc
          gpu_transport.cc gradient_sync.cc group.cc hosts.cc link.cc mpi_fabric.cc mpi_world.cc
          nccl_monitor.cc nccl_plan.cc reduce.cc shared_memory_fabric.cc short_slices.cc
          thread_world.cc tls.cc world.cc
  PUBLIC convoy::core
  PRIVATE absl::cleanup MPI::MPI_CXX OpenSSL::SSL)
# No fused multiply-add: hosts with different vector units must get the same bits.
set_source_files_properties(reduce.cc PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")

if(CONVOY_HAS_CUDA)
  target_sources(convoy_collectives PRIVATE nccl/communicator.cc nccl/library.cc)
  convoy_use_cuda_headers(SOURCES nccl/communicator.cc nccl/library.cc)
else()
  target_sources(convoy_collectives PRIVATE no_nccl.cc)
endif()
