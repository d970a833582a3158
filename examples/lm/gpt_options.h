// The hyperparameters of the GPT in gpt.h.
#pragma once

#include <cstdint>

namespace lm {

// The defaults are small enough to train on two CPU cores.
struct GptOptions {
  int64_t context = 64;  // The context length, in tokens.
  int64_t width = 128;   // The embedding size, which must be a multiple of `heads`.
  int64_t layers = 2;
  int64_t heads = 4;
  double dropout = 0.1;
  int64_t vocabulary = 256;  // How many values a token can have. In a text it is a byte.
};

}  // namespace lm
