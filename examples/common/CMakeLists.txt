add_library(example_common STATIC flag_parser.cc report.cc)
convoy_configure_target(example_common)
target_link_libraries(example_common PUBLIC convoy::convoy CLI11::CLI11)
