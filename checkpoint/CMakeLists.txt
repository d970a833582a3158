# A target of its own, so that protoc's code is exempt from the project's warnings.
add_library(convoy_checkpoint_protos STATIC)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated)
foreach(proto manifest tensorflow_bundle)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/generated/checkpoint/${proto})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=generated
            ${CMAKE_CURRENT_SOURCE_DIR}/${proto}.proto
    DEPENDS ${proto}.proto
    VERBATIM)
  target_sources(convoy_checkpoint_protos PRIVATE ${stem}.pb.cc)
endforeach()
convoy_configure_target(convoy_checkpoint_protos)
target_compile_options(convoy_checkpoint_protos PRIVATE -w)
target_include_directories(convoy_checkpoint_protos SYSTEM PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/generated>)
target_link_libraries(convoy_checkpoint_protos PUBLIC protobuf::libprotobuf)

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
set_source_files_properties(leveldb_table.cc PROPERTIES COMPILE_OPTIONS -fno-rtti)
