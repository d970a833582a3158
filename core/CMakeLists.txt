convoy_add_library(core
  SOURCES activity.cc cancellation.cc clock.cc crc32c.cc errors.cc file_system.cc finite.cc
          record_writer.cc stderr_logger.cc tensor.cc version.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::time Threads::Threads
  PRIVATE absl::cord spdlog::spdlog PkgConfig::ISAL)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS CONVOY_VERSION="${PROJECT_VERSION}")
