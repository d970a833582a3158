convoy_add_library(job
  SOURCES
    device_choice.cc
    gpu_affinity.cc
    job.cc
    job_gpu.cc
    job_runtime.cc
  PROTOS device_offer.proto
  PUBLIC convoy::collectives convoy::checkpoint
  PRIVATE convoy::hwloc)
