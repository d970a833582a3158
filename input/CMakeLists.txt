convoy_add_library(input
  SOURCES permutation.cc sampler.cc
  PUBLIC convoy::session_manager)
