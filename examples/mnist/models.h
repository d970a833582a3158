// The networks that convoy-mnist can train, in plain libtorch.
#pragma once

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>

#include <string>

namespace mnist {

// `name` is "cnn", "mlp" or "wide". Each maps images to the scores of the ten classes.
inline torch::nn::Sequential MakeModel(const std::string& name) {
  namespace nn = torch::nn;
  // Braces fix the order of evaluation, so that the layers draw their initial weights in the same
  // order with every compiler.
  if (name == "cnn") {
    return nn::Sequential{nn::Conv2d(nn::Conv2dOptions(1, 16, 3).padding(1)),
                          nn::ReLU(),
                          nn::MaxPool2d(2),
                          nn::Conv2d(nn::Conv2dOptions(16, 32, 3).padding(1)),
                          nn::ReLU(),
                          nn::MaxPool2d(2),
                          nn::Flatten(),
                          nn::Linear(1568, 128),
                          nn::ReLU(),
                          nn::Linear(128, 10)};
  }
  const int64_t first = name == "wide" ? 2048 : 256;
  const int64_t second = name == "wide" ? 2048 : 128;
  return nn::Sequential{nn::Flatten(), nn::Linear(784, first),
                        nn::ReLU(),    nn::Linear(first, second),
                        nn::ReLU(),    nn::Linear(second, 10)};
}

}  // namespace mnist
