convoy_add_library(mirror
  SOURCES join.cc mirror.cc record.cc store.cc sync.cc
  PUBLIC convoy::checkpoint)
