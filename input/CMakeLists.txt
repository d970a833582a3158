# A target of its own, so that protoc's code is exempt from the project's warnings.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/input/example.pb.cc ${generated}/input/example.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=generated
          ${CMAKE_CURRENT_SOURCE_DIR}/example.proto
  DEPENDS example.proto
  VERBATIM)
add_library(convoy_input_protos STATIC ${generated}/input/example.pb.cc)
convoy_configure_target(convoy_input_protos)
target_compile_options(convoy_input_protos PRIVATE -w)
target_include_directories(convoy_input_protos SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(convoy_input_protos PUBLIC protobuf::libprotobuf)

convoy_add_library(input
  SOURCES
    batch_taker.cc
    example.cc
    file_mixer.cc
    file_patterns.cc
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
