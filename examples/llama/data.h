// What convoy-llama trains and evaluates on: token files, or a safetensors file of labelled rows.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "convoy/session_manager/scaffold.h"
#include "examples/llama/flags.h"
#include "examples/llama/tokens.h"

namespace llama {

// Its functions throw their errors.
struct Data {
  int64_t steps_per_epoch = 0;
  // Returns the current part's share of the next batch.
  std::function<Tokens(convoy::Step&)> next;
  // The number of rows that an evaluation scores, and a function that returns some of them.
  int64_t scored_rows = 0;
  std::function<Tokens(std::span<const int64_t>)> scored;
};

// Adds the position in the data to a scaffold. Every rank calls it.
using AddData = std::function<Data(convoy::Scaffold&)>;

// Opens and checks the data, so that a mistake shows before the model is built. It throws its
// errors.
AddData OpenData(convoy::Job& job, const Flags& flags, int64_t vocabulary);

}  // namespace llama
