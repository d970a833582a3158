// The collectives of a job's sharded blocks.
//
// Each begins with an announcement, in which the ranks compare what they are about to do. So ranks
// that call blocks in different orders get an error that names the blocks. It also lets a rank that
// has nothing to compute serve the others: it takes part in whatever they announce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "adapters/torch/blocks/sliced_parameter.h"
#include "convoy/session_manager/scaffold.h"
#include "convoy/torch/tensors.h"

namespace convoy {

class BlockPasses;

using SlicedParameters = std::vector<std::shared_ptr<SlicedParameter>>;

// Takes the gradients of the blocks' parameters. All methods are collectives, which a rank that
// only serves calls too.
class BlockGradientSink {
 public:
  virtual ~BlockGradientSink() = default;
  virtual void BeginPass(bool computes) = 0;
  // Averages each parameter's grad(), which this rank may lack, and removes it.
  virtual void Average(const SlicedParameters& parameters) = 0;
  // Follows the last Average of a pass.
  virtual void EndPass() {}
};

// A job has one, which only the thread that runs the steps may use. The methods throw their errors.
class BlockTraffic final : public StepListener {
 public:
  enum class Action : uint8_t {
    kNone,
    kForward,
    kBackward,
    kWrite,
    kBeginPass,
    kAverage,
    kEndPass
  };

  static std::shared_ptr<BlockTraffic> Of(Job& job);
  explicit BlockTraffic(Job& job);

  Job& job() const { return job_; }
  BlockPasses& passes() const { return *passes_; }
  SlicedParameters parameters() const;
  // Refuses any of `others` that is tied to a sliced parameter only through its memory.
  absl::Status CheckApartFrom(const NamedTensors& others) const;
  // Every rank calls it, for the same parameters in the same order. Returns the parameter's id.
  size_t Add(const std::shared_ptr<SlicedParameter>& parameter);

  // Returns when `needed` are gathered and held, and begins to gather `next`.
  void Gather(Action action, const SlicedParameters& needed, const SlicedParameters& next);
  // Runs `write` on the gathered parameter, and keeps the chief's result.
  void Write(const std::shared_ptr<SlicedParameter>& parameter, absl::FunctionRef<void()> write);

  // These two call the sink on all ranks. `block` says which block's pass has ended. It is null at
  // the end of the whole pass.
  void BeginPass();
  void Average(const SlicedParameter* block, const SlicedParameters& with_gradients);
  BlockGradientSink* sink() const { return sink_; }
  void set_sink(BlockGradientSink* sink) { sink_ = sink; }

  // Every rank calls it, once it has no more passes to make. It returns when all ranks have.
  void Serve();
  // Says whether all ranks will soon call Serve. If so, blocks may be called where other
  // collectives are refused because the ranks have different amounts of work.
  void set_will_serve(bool will_serve) { will_serve_ = will_serve; }

  // Whether an average of gradients on the CPU overlaps the next block's pass, as it does on a GPU.
  // That costs memory and gains nothing, but lets tests follow a GPU's order of collectives.
  bool overlaps_on_cpu() const { return overlaps_on_cpu_; }
  void set_overlaps_on_cpu(bool overlaps) { overlaps_on_cpu_ = overlaps; }

  // Every rank calls it when the slices have changed.
  void ForgetGathered();

  void SessionBegins(int64_t /*global_step*/) override { ForgetGathered(); }
  void EvaluationBegins() override;
  void EvaluationEnds() override;
  void SessionEnds() override { ForgetGathered(); }

 private:
  struct Announcement {
    Action action = Action::kNone;
    SlicedParameters first;
    SlicedParameters second;
  };

  struct Transfer {
    SlicedParameters parameters;
    std::vector<Work> works;
    std::optional<OnGpu> stream;  // Only this stream is made to wait for the works.
  };

  Announcement Announce(Action action, const SlicedParameter* block, const SlicedParameters& first,
                        const SlicedParameters& second);
  [[noreturn]] void RefuseDisagreement(uint64_t own);
  std::string Describe(uint64_t code) const;
  void Follow(const Announcement& agreed, const SlicedParameters& needed);
  void FollowAverage(const Announcement& agreed);
  Transfer StartGather(const SlicedParameters& parameters);
  void Await(Transfer& transfer);
  void EndPrefetch(const SlicedParameters& needed);
  [[nodiscard]] std::shared_ptr<void> AllowCollectives() const;

  Job& job_;
  const std::shared_ptr<BlockPasses> passes_;
  std::vector<std::weak_ptr<SlicedParameter>> parameters_;
  std::optional<Communicator> host_;  // It is set only if a block replicates, on several hosts.
  bool has_looked_for_hosts_ = false;
  BlockGradientSink* sink_ = nullptr;
  bool will_serve_ = false;
  bool overlaps_on_cpu_ = false;
  std::vector<std::byte> message_;
  // The parameters on their way, with their memory. Each keeps this object alive, so they are weak.
  std::vector<std::pair<std::weak_ptr<SlicedParameter>, at::Tensor>> prefetched_;
  std::vector<Work> prefetches_;
  std::optional<OnGpu> prefetch_stream_;
};

}  // namespace convoy
