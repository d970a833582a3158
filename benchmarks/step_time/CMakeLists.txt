convoy_add_program(convoy-bench-plain-mnist SOURCES plain_mnist.cc LIBRARIES mnist_data ${TORCH_LIBRARIES})
