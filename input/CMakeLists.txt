convoy_add_protos(input example)

convoy_add_library(input
  SOURCES
    batch_taker.cc
    example.cc
    file_fingerprint.cc
    file_mixer.cc
    file_patterns.cc
    file_pieces.cc
    fingerprint.cc
    index_source.cc
    permutation.cc
    pipeline.cc
    position.cc
    prefetcher.cc
    record_file.cc
    record_reader.cc
    record_set.cc
    record_source.cc
    record_writer.cc
    sampler.cc
    unpacker.cc
  PUBLIC convoy::monitored
  PRIVATE convoy_input_protos ZLIB::ZLIB)
