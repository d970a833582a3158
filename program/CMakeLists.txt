# Only programs link it, so it is not installed.
add_library(convoy_program STATIC
  block_flags.cc flag_parser.cc monitor_flags.cc peak_memory.cc report.cc token_data.cc)
convoy_configure_target(convoy_program)
target_link_libraries(convoy_program PUBLIC convoy::convoy CLI11::CLI11)
