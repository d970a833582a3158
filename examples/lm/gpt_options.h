// The hyperparameters of the GPT in gpt.h.
#pragma once

#include <cstdint>

namespace lm {

// The defaults are small enough to train on two CPU cores.
struct GptOptions {
  int64_t context = 64;  // The context length, in bytes.
  int64_t width = 128;   // The embedding size, which must be a multiple of `heads`.
  int64_t layers = 2;
  int64_t heads = 4;
  double dropout = 0.1;
  int64_t vocabulary = 256;  // How many values a token can have. Here a token is a byte.
};

}  // namespace lm
