# The benchmarks read the same data.
add_library(mnist_data STATIC idx.cc records.cc)
convoy_configure_target(mnist_data)
target_link_libraries(mnist_data PUBLIC convoy::input PRIVATE ZLIB::ZLIB)

convoy_add_program(convoy-mnist
  SOURCES flags.cc main.cc
  LIBRARIES convoy::torch mnist_data convoy_program)
