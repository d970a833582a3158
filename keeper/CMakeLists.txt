convoy_add_library(keeper
  SOURCES
    available_memory.cc
    keeper_link.cc
    keepers.cc
    kept_snapshot.cc
    memory_file.cc
  PROTOS internal/messages.proto
  PUBLIC convoy::checkpoint convoy::control)
