# A target of its own, so that protoc's code is exempt from the project's warnings.
add_library(convoy_manifest_proto STATIC
  ${CMAKE_CURRENT_BINARY_DIR}/generated/checkpoint/manifest.pb.cc)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT generated/checkpoint/manifest.pb.cc generated/checkpoint/manifest.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=generated
          ${CMAKE_CURRENT_SOURCE_DIR}/manifest.proto
  DEPENDS manifest.proto
  VERBATIM)
convoy_configure_target(convoy_manifest_proto)
target_compile_options(convoy_manifest_proto PRIVATE -w)
target_include_directories(convoy_manifest_proto SYSTEM PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/generated>)
target_link_libraries(convoy_manifest_proto PUBLIC protobuf::libprotobuf)

convoy_add_library(checkpoint
  SOURCES
    checkpoint_reader.cc
    checkpoint_source.cc
    data_file.cc
    manifest.cc
    retention.cc
    run_directory.cc
    safetensors.cc
  PUBLIC
    convoy::core
  PRIVATE
    convoy_manifest_proto
    nlohmann_json::nlohmann_json
)
