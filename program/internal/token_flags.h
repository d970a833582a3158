// The flags with which the training programs read token files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace convoy::program {

struct TokenFlags {
  // Whether a flag was given that means nothing for other data.
  bool any_is_given() const { return vocabulary || bits || eval_windows; }

  std::optional<int64_t> vocabulary;
  std::optional<int> bits;
  std::vector<std::string> eval_data;  // Every --eval-data, which may also be other data.
  std::optional<int64_t> eval_windows;
};

}  // namespace convoy::program
