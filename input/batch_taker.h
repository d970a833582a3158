// The part of an input pipeline that runs on the training thread.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "convoy/input/pipeline.h"
#include "core/internal/mutex.h"
#include "input/position.h"
#include "input/prefetcher.h"
#include "monitored/internal/scaffold_hook.h"
#include "session_manager/internal/parts.h"

namespace convoy {

// Starts the pipeline's threads for each session, hands their batches to the steps, keeps all ranks
// in the same epoch, and saves the pipeline's position in checkpoints.
class BatchTaker final : public detail::Batches, public State, public ScaffoldHook {
 public:
  // Adds ops to the scaffold for the reading and mapping threads to run.
  BatchTaker(Scaffold& scaffold, std::shared_ptr<const detail::AnySource> source,
             PipelineOptions options, const Map& map);

  absl::StatusOr<detail::Value> Take(Step& step) override;
  PipelineStatistics statistics() const override { return taken_.statistics; }

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  std::string name() const override { return options_.name; }
  absl::Status AfterCreateSession(HookContext& context) override;
  void StepEnds(bool completed) noexcept override;

 private:
  // Lets the threads' ops find the current session's prefetcher without owning it. Thread-safe.
  class Current {
   public:
    std::shared_ptr<Prefetcher> Get() const;
    void Set(const std::shared_ptr<Prefetcher>& prefetcher);

   private:
    mutable Mutex mutex_;
    std::weak_ptr<Prefetcher> prefetcher_ ABSL_GUARDED_BY(mutex_);
  };

  bool has_own_stream() const { return options_.sharding != Sharding::kBySample; }
  Position::Setting Setting() const;
  absl::Status CheckRanksAgree();

  absl::StatusOr<Item> TakeForStep(const Step& step);
  absl::StatusOr<Item> NextBatch();
  absl::StatusOr<Item> NextItem();
  absl::StatusOr<Item> NextOfStream();
  absl::StatusOr<bool> HasAnyRankRunOut(const Item& item);
  absl::Status EndEpoch(const Item& item);
  absl::StatusOr<int64_t> CountUnused();
  void EndPass();

  Job& job_;
  const Scaffold& scaffold_;
  const std::shared_ptr<const detail::AnySource> source_;
  const PipelineOptions options_;
  const std::shared_ptr<Current> current_ = std::make_shared<Current>();
  AnyOp read_op_;
  std::vector<AnyOp> map_ops_;

  std::shared_ptr<Prefetcher> prefetcher_;  // Null unless its next batch is the one after `taken_`.
  // True from a session's start until its coordinator stops. That session's threads may still ask
  // `current_`, so no other session may start meanwhile.
  const std::shared_ptr<std::atomic<bool>> is_in_use_ = std::make_shared<std::atomic<bool>>(false);
  Position taken_;    // The position after the last batch that was taken.
  Position trained_;  // The position after the last completed step. Checkpoints save this one.
  int64_t takes_in_this_step_ = 0;
  OwnParts parts_;  // It is set with `prefetcher_`.
  PartTurns turns_;
  std::vector<Item> in_loop_;  // The batches that the parts of the current loop share.
  int damage_warnings_ = 0;
  int64_t last_unused_ = 0;
};

}  // namespace convoy
