#pragma once

#include <cstdint>

namespace lm {

// The defaults suit two cores.
struct GptOptions {
  int64_t context = 64;  // In bytes.
  int64_t width = 128;   // A multiple of `heads`.
  int64_t layers = 2;
  int64_t heads = 4;
  double dropout = 0.1;
};

}  // namespace lm
