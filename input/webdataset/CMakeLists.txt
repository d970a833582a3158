# A target of its own, so that other programs link neither libarchive nor zstd.
convoy_add_library(webdataset
  SOURCES
    braces.cc
    sample_reader.cc
    shard_listing.cc
    tar_bytes.cc
    tar_reader.cc
    web_sample.cc
    webdataset.cc
    zstd_unpacker.cc
  PUBLIC convoy::input
  PRIVATE convoy::remote convoy::archive convoy::zstd ZLIB::ZLIB)
