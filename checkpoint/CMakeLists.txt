convoy_add_protos(checkpoint manifest tensorflow_bundle)

convoy_add_library(checkpoint
  SOURCES
    checkpoint_reader.cc
    checkpoint_source.cc
    checksummed_reader.cc
    data_file.cc
    leveldb_table.cc
    manifest.cc
    page_buffer.cc
    retention.cc
    run_directory.cc
    safetensors.cc
    safetensors_source.cc
    tensor_source.cc
    tensorflow_index.cc
    tensorflow_prefix.cc
    tensorflow_source.cc
  PUBLIC
    convoy::core
  PRIVATE
    convoy_checkpoint_protos
    leveldb::leveldb
    nlohmann_json::nlohmann_json
)
# LevelDB is built without RTTI by default. A subclass, or UBSan's check of a virtual call, would
# then refer to type information that does not exist.
set_source_files_properties(leveldb_table.cc PROPERTIES
  COMPILE_OPTIONS -fno-rtti SKIP_PRECOMPILE_HEADERS ON)
