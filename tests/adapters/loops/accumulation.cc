// Loops that make one update from several backward passes.
#include "tests/adapters/loops/loop.h"

namespace convoy::test::loops {
namespace {

enum class Passes : uint8_t { kLocal, kAveraged };

// Each micro-step takes a batch of its own.
struct MicroSteps final : Loop {
  explicit MicroSteps(Passes kind) : passes(kind) {}

  void Step(Driver& driver) override {
    for (int i = 0; i < 3; ++i) {
      const Tensor loss = Loss(driver.NextBatch()) / 3;
      passes == Passes::kLocal&& i < 2 ? driver.Accumulate(0, loss) : loss.backward();
    }
    driver.Update(0);
  }

  Passes passes;
};

// Only some elements are labels, so their number differs by rank and by micro-batch. With a high
// threshold, some micro-batches have none. The plain loop takes the mean over all at once.
struct UnevenLabels final : Loop {
  UnevenLabels(Passes kind, double least, int per_step, int steps)
      : passes(kind), threshold(least), batches_per_step(per_step), steps_per_update(steps) {}

  Tensor Errors(const Tensor& x) {
    const Tensor labels = x.slice(1, 0, 2);
    return (net->forward(x) - labels).square().masked_select(labels > threshold);
  }

  void Step(Driver& driver) override {
    for (int i = 0; i < batches_per_step; ++i) {
      const Tensor errors = Errors(driver.NextBatch());
      if (driver.is_plain()) {
        all_errors.push_back(errors);
        continue;
      }
      driver.SetSamples(errors.numel());
      // Over no labels, this gives gradients that are NaN.
      const Tensor loss = errors.sum() / errors.numel() / (batches_per_step * steps_per_update);
      if (passes == Passes::kAveraged) {
        loss.backward();
      } else if (errors.numel() > 0 || i == 1) {
        driver.Accumulate(0, loss);
      }
    }
    if (driver.step() % steps_per_update != 0) return;
    if (driver.is_plain()) torch::cat(std::exchange(all_errors, {})).mean().backward();
    driver.Update(0);
  }

  Passes passes;
  double threshold;
  int batches_per_step;
  int steps_per_update;
  std::vector<Tensor> all_errors;
};

// The rank's weight is set once, and the parts of its loss are scaled by hand.
struct PartsOfOneBatch final : Loop {
  void Step(Driver& driver) override {
    const Tensor x = driver.NextBatch();
    driver.SetSamples(x.size(0));
    for (const Tensor& part : x.split(3))
      driver.Accumulate(0, Loss(part) * part.size(0) / x.size(0));
    driver.Update(0);
  }
};

// A pass that the loop throws away must not count as a micro-batch.
struct DiscardedPass final : Loop {
  void Step(Driver& driver) override {
    const Tensor x = driver.NextBatch();
    driver.SetSamples(100);
    Loss(x * 2).backward();
    net->zero_grad(/*set_to_none=*/driver.step() % 2 == 0);
    driver.SetSamples(x.size(0));
    Loss(x).backward();
    driver.Update(0);
  }
};

}  // namespace

Loops LoopsThatAccumulate() {
  Loops loops = {{"OnePass", Maker<Loop>()},
                 {"PartsOfOneBatch", Maker<PartsOfOneBatch>()},
                 {"DiscardedPass", Maker<DiscardedPass>()}};
  for (const Passes passes : {Passes::kLocal, Passes::kAveraged}) {
    const std::string kind = passes == Passes::kLocal ? "WithAccumulate" : "WithBackward";
    loops["MicroSteps" + kind] = Maker<MicroSteps>(passes);
    loops["UnevenLabels" + kind] = Maker<UnevenLabels>(passes, -0.3, 2, 1);
    loops["RareLabels" + kind] = Maker<UnevenLabels>(passes, 0.8, 3, 1);
    loops["LabelsOfTwoSteps" + kind] = Maker<UnevenLabels>(passes, 0.3, 2, 2);
  }
  return loops;
}

}  // namespace convoy::test::loops
