// What convoy-lm trains on: the bytes of a text, or with --vocabulary the tokens of token files.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "convoy/session_manager/scaffold.h"
#include "examples/lm/flags.h"

namespace lm {

// Hands out windows, one after another, each with the context and the token that follows it. Its
// methods throw their errors.
class Data {
 public:
  virtual ~Data() = default;

  // Adds the position in the data to the scaffold. Every rank calls it, before Next.
  virtual void AddTo(convoy::Scaffold& scaffold) = 0;
  virtual int64_t steps_per_epoch() const = 0;
  // Returns this rank's or this part's share of the next batch.
  virtual std::vector<int64_t> Next(convoy::Step& step) = 0;

  virtual int64_t held_out_size() const = 0;
  virtual std::vector<int64_t> HeldOut(std::span<const int64_t> indices) const = 0;
};

// Throws if the data cannot be used. `flags` must outlive the result.
std::unique_ptr<Data> OpenData(convoy::Job& job, const Flags& flags);

}  // namespace lm
