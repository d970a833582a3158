#include "state/slice_transfer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/segments.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "state/internal/warm_start.h"
#include "state/loaded_state.h"
#include "state/messages.pb.h"
#include "state/snapshot.h"

namespace convoy {
namespace {

// The points at which the ranks meet, in their order. The middle two repeat for each tensor.
constexpr const char* kAwaitingInit = "waiting for the init function";
constexpr const char* kOrderingSlices = "choosing a tensor of a warm start";
constexpr const char* kPreparingSlices = "making room for a tensor of a warm start";
constexpr const char* kApplyingSlices = "finishing a warm start";

// Every rank has zeros outside its slice, so the largest of the ranks' bytes is the one wanted.
absl::Status MergeSlices(Communicator& ranks, std::span<std::byte> whole) {
  return ranks.AllReduce(AsTensor(whole), {.op = ReduceOp::kMax, .label = "warm start"}).Wait();
}

absl::Status BroadcastWhole(Communicator& ranks, std::span<std::byte> whole) {
  Segments bytes;
  bytes.Append(whole);
  return BroadcastInBulk(ranks, bytes, 0);
}

using ShardsByName = std::map<std::string, TensorToFill>;

absl::StatusOr<std::vector<const TensorToFill*>> FindOrdered(const ShardsByName& shards,
                                                             const wire::SliceOrder& order,
                                                             int rank) {
  std::vector<const TensorToFill*> ordered;
  for (const std::string& name : order.names()) {
    const auto found = shards.find(name);
    if (found == shards.end() || found->second.spec.bytes() != order.size()) {
      return absl::FailedPreconditionError(
          absl::StrCat("The ranks' states differ: rank ", rank, " has no slice of '", name,
                       "' in the chief's size. Build the same model on every rank."));
    }
    ordered.push_back(&found->second);
  }
  return ordered;
}

// A worker's side of one warm start. The slices go into a copy of the rank's state, so that an
// error changes nothing.
absl::Status ReceiveSlices(Job& job, const StateList& list, Agreement& ranks) {
  PageBuffer buffer;
  CONVOY_ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Capture(job, list, buffer, {}));
  ShardsByName shards;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.kind != TensorKind::kSharded) continue;
    shards[entry.name] = {entry.name, entry.spec, snapshot.bytes(entry), entry.begin};
  }
  PageBuffer room;
  while (true) {
    CONVOY_ASSIGN_OR_RETURN(
        const auto orders,
        ranks.ExchangeMessages(kOrderingSlices, absl::OkStatus(), wire::SliceOrder()));
    const wire::SliceOrder& order = orders.front();
    if (order.names().empty()) break;
    CONVOY_ASSIGN_OR_RETURN(const auto ordered, FindOrdered(shards, order, job.rank()));
    CONVOY_RETURN_IF_ERROR(ranks.Agree(kPreparingSlices, room.Reserve(order.size())));
    const std::span whole = room.bytes(0, order.size());
    if (order.gathers()) {
      ordered.front()->CopyAmongZeros(whole);
      CONVOY_RETURN_IF_ERROR(MergeSlices(ranks.communicator(), whole));
    } else {
      CONVOY_RETURN_IF_ERROR(BroadcastWhole(ranks.communicator(), whole));
      for (const TensorToFill* shard : ordered) shard->FillFrom(whole);
    }
  }
  return RestoreStates(job, list, LoadedState::Of(snapshot, "The state"));
}

}  // namespace

absl::Status SliceSender::Order(const std::vector<std::string>& names, size_t size, bool gathers) {
  if (!std::exchange(has_begun_, true)) {
    CONVOY_RETURN_IF_ERROR(ranks_.ExchangeNumbers(kAwaitingInit, absl::OkStatus(), 1).status());
  }
  wire::SliceOrder order;
  for (const std::string& name : names) order.add_names(name);
  order.set_size(size);
  order.set_gathers(gathers);
  CONVOY_RETURN_IF_ERROR(
      ranks_.ExchangeMessages(kOrderingSlices, absl::OkStatus(), order).status());
  return ranks_.Agree(kPreparingSlices, absl::OkStatus());
}

absl::Status SliceSender::Gather(const std::string& name, std::span<std::byte> whole) {
  CONVOY_RETURN_IF_ERROR(Order({name}, whole.size(), /*gathers=*/true));
  return MergeSlices(ranks_.communicator(), whole);
}

absl::Status SliceSender::Send(const std::vector<std::string>& names, std::span<std::byte> whole) {
  CONVOY_RETURN_IF_ERROR(Order(names, whole.size(), /*gathers=*/false));
  return BroadcastWhole(ranks_.communicator(), whole);
}

absl::Status SliceSender::Finish(const absl::Status& own) {
  if (!has_begun_) return own;
  const absl::Status told =
      ranks_.ExchangeMessages(kOrderingSlices, own, wire::SliceOrder()).status();
  CONVOY_RETURN_IF_ERROR(own);
  CONVOY_RETURN_IF_ERROR(told);
  return ranks_.Agree(kApplyingSlices, absl::OkStatus());
}

absl::Status FinishWarmStarts(Job& job, const StateList& list) {
  if (list.sliced.empty() || job.size() == 1) return absl::OkStatus();
  while (true) {
    Agreement ranks(job.communicator());
    CONVOY_ASSIGN_OR_RETURN(const auto begins,
                            ranks.ExchangeNumbers(kAwaitingInit, absl::OkStatus(), 0));
    if (begins.front() == 0) return absl::OkStatus();
    const absl::Status received = CatchExceptions([&] { return ReceiveSlices(job, list, ranks); });
    // The chief's WarmStart returns any error, and the init function decides whether to go on. If
    // it gives up, the job's failure ends the next wait.
    ranks.Agree(kApplyingSlices, received).IgnoreError();
  }
}

}  // namespace convoy
