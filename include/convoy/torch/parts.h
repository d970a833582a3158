// The loop over the parts of a step's batch. It is the way to accumulate gradients, and with
// ScaffoldOptions::parts it gives a run the same bits on any number of ranks:
//
//   for (convoy::Part& part : replica.Parts(step, sampler)) {
//     const auto [x, y] = data.Gather(part.indices());
//     part.Backward(LossOf(net(x), y));
//   }
//   replica.Update(step);
//
// Every rank runs the loop to its end, on the thread that runs the steps. The loop throws its
// errors, and the session catches them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <utility>

namespace convoy {

// One micro-batch of a step. While it is the loop's current part, the step stands for it:
// Sampler::Batch and Pipeline::Next return the part's share of the batch, Step::samples() is the
// part's weight, a metric that is logged gets that weight, and libtorch's default generators give
// the part's own random numbers. Parts cannot use collectives.
class Part {
 public:
  virtual ~Part() = default;

  // The part's number among those of all ranks, from 0.
  virtual int number() const = 0;
  // A seed for generators of your own. It follows from the run's seed, the step and number().
  virtual uint64_t seed() const = 0;
  // The indices of the part's samples, if DataParallel::Parts was given a sampler.
  virtual std::span<const int64_t> indices() const = 0;

  // The number of samples or tokens that the part's loss is the mean of. The input sets it to its
  // number of samples, and set_samples to anything else. A part with 0 does not count.
  virtual double samples() const = 0;
  virtual void set_samples(double samples) = 0;

  // Computes the gradients of `loss`, which is the mean over the part's samples. Do not divide it
  // by the number of parts, and do not scale it: this applies any loss scale. The mean of the
  // parts' losses becomes the step's loss, in place of what the training op returns.
  virtual void Backward(const at::Tensor& loss) = 0;
};

// This rank's parts of one step, for a range-based for loop. When the loop has ended, the
// gradients are the mean over the samples of all parts on all ranks, as after `backward()`.
class PartLoop {
 public:
  // For the library.
  class Walk : public Part {
   public:
    // Ends the current part, if any, and returns whether another has begun.
    virtual bool Advance() = 0;
  };

  class Iterator {
   public:
    explicit Iterator(Walk& walk) : walk_(&walk), has_part_(walk.Advance()) {}

    Part& operator*() const { return *walk_; }
    Iterator& operator++() {
      has_part_ = walk_->Advance();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !has_part_; }

   private:
    Walk* walk_;
    bool has_part_;
  };

  explicit PartLoop(std::unique_ptr<Walk> walk) : walk_(std::move(walk)) {}

  // Begins the first part. Call it once.
  Iterator begin() { return Iterator(*walk_); }
  static std::default_sentinel_t end() { return {}; }

 private:
  std::unique_ptr<Walk> walk_;
};

}  // namespace convoy
