#include "state/snapshot.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "checkpoint/internal/tensor_size.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/gpu_transport.h"
#include "convoy/session_manager/job.h"
#include "core/internal/crc32c.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/finite.h"
#include "core/internal/macros.h"
#include "state/messages.pb.h"

namespace convoy {
namespace {

// The chief saves all replicated tensors below this size, so that a small model is one file.
constexpr size_t kSmallestShare = 64 << 10;
// A GPU reduces a tensor to this many partial sums, or to a multiple of that for a large tensor.
constexpr size_t kFewestSums = 256;
constexpr size_t kAlignment = 16;

// Returns an encoded wire::ReplicatedTensors.
absl::StatusOr<std::string> ListReplicated(const std::vector<Snapshot::Entry>& entries) {
  std::map<absl::string_view, const Snapshot::Entry*> by_name;
  for (const Snapshot::Entry& entry : entries) {
    if (!by_name.emplace(entry.name, &entry).second) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", entry.name, "' is written twice. Give each tensor of the state a name of its own."));
    }
  }
  wire::ReplicatedTensors list;
  for (const auto& [name, entry] : by_name) {
    if (entry->kind != TensorKind::kReplicated) continue;
    wire::ReplicatedTensors::Tensor& tensor = *list.add_tensors();
    tensor.set_name(entry->name);
    tensor.set_spec(entry->spec.ToString());
    tensor.set_writer(entry->writer);
  }
  return list.SerializeAsString();
}

struct Listed {
  std::string spec = "absent";
  int writer = 0;
};

absl::Status CompareLists(const std::string& chief_list, const std::string& own_list, int rank) {
  std::map<std::string, std::pair<Listed, Listed>> tensors;
  CONVOY_ASSIGN_OR_RETURN(const auto lists,
                          ParseEach<wire::ReplicatedTensors>({chief_list, own_list}));
  for (const auto& list : lists) {
    for (const auto& tensor : list.tensors()) {
      auto& [chief, own] = tensors[std::string(tensor.name())];
      (&list == lists.data() ? chief : own) = Listed{std::string(tensor.spec()), tensor.writer()};
    }
  }
  for (const auto& [name, listed] : tensors) {
    if (listed.first.spec == listed.second.spec) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "The ranks' states differ: '", name, "' is ", listed.first.spec, " on rank 0 and ",
        listed.second.spec, " on rank ", rank, ". Build the same model on every rank."));
  }
  for (const auto& [name, listed] : tensors) {
    if (listed.first.writer == listed.second.writer) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("Ranks 0 and ", rank, " write '", name,
                     "' at different points. Write replicated tensors in one order on all ranks."));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> ShardBegin(const TensorSpec& part, const Shard& shard) {
  const TensorSpec whole{part.dtype, shard.global_shape};
  const auto offset = static_cast<uint64_t>(shard.offset);
  const uint64_t bits = offset * DTypeBits(part.dtype);
  if (CheckedBytes(whole) && CheckedBytes(part) && offset <= whole.elements() &&
      part.elements() <= whole.elements() - offset && bits % 8 == 0) {
    return bits / 8;
  }
  return absl::InvalidArgumentError(absl::StrCat("a shard of ", part.ToString(), " at element ",
                                                 shard.offset, " does not fit in ",
                                                 whole.ToString()));
}

class Snapshot::Writer final : public StateWriter {
 public:
  Writer(Snapshot& snapshot, const Communicator& ranks, const Options& options)
      : snapshot_(snapshot),
        ranks_(ranks),
        options_(options),
        share_sizes_(options.writers.value_or(0)) {}

  absl::Status Visit(const std::string& name, const State& state) {
    state_ = name;
    const absl::Status returned = CatchExceptions([&] { return state.Save(*this); });
    return misuse_.ok() ? returned : misuse_;
  }

  size_t used() const { return used_; }
  const std::vector<GpuStream>& streams() const { return streams_; }

  void Write(absl::string_view name, const ConstTensorView& tensor,
             const WriteOptions& options) override {
    Entry entry{.spec = tensor.spec(), .options = options};
    entry.is_on_every_rank = !MayShareOut(name, tensor, options);
    if (!entry.is_on_every_rank) {
      // Every rank makes the same choice, since all write the same tensors in the same order.
      const auto share = std::ranges::min_element(share_sizes_);
      *share += tensor.spec().bytes();
      entry.writer = static_cast<int>(share - share_sizes_.begin());
    } else if (!share_sizes_.empty()) {
      share_sizes_.front() += tensor.spec().bytes();
    }
    Note(name, Add(name, std::move(entry), tensor));
  }

  void WriteShard(absl::string_view name, const ConstTensorView& part, const Shard& shard,
                  const WriteOptions& options) override {
    const absl::StatusOr<uint64_t> begin = ShardBegin(part.spec(), shard);
    Note(name, !begin.ok() ? begin.status()
                           : Add(name,
                                 {.kind = TensorKind::kSharded,
                                  .spec = {part.spec().dtype, shard.global_shape},
                                  .begin = *begin,
                                  .options = options},
                                 part));
  }

  void WritePerRank(absl::string_view name, const ConstTensorView& tensor) override {
    Note(name, Add(name, {.kind = TensorKind::kPerRank, .spec = tensor.spec()}, tensor));
  }

 private:
  // Returns whether it is enough for one rank to copy the tensor, while the others only compute a
  // checksum or partial sums to compare.
  bool MayShareOut(absl::string_view name, const ConstTensorView& tensor,
                   const WriteOptions& options) const {
    if (share_sizes_.empty() || ranks_.size() == 1 || options.may_differ) return false;
    if (tensor.gpu() && (options_.pinned == nullptr || !IsFloat(tensor.spec().dtype))) return false;
    return tensor.spec().bytes() >= kSmallestShare &&
           !options_.on_every_rank.contains(JoinNames(state_, name));
  }

  absl::Status Add(absl::string_view name, Entry entry, const ConstTensorView& tensor) {
    entry.name = JoinNames(state_, name);
    if (absl::StrContains(entry.name, '\0')) {
      return absl::InvalidArgumentError("a name may not hold a NUL byte");
    }
    if (!CheckedBytes(tensor.spec())) {
      return absl::InvalidArgumentError(tensor.spec().ToString() + " is no valid shape");
    }
    entry.size = tensor.spec().bytes();
    if (!entry.is_on_every_rank) CONVOY_RETURN_IF_ERROR(Summarize(tensor, entry));
    if (entry.is_on_every_rank || entry.writer == ranks_.rank()) {
      entry.offset = used_;
      const bool is_async = tensor.gpu() && options_.pinned != nullptr;
      CONVOY_RETURN_IF_ERROR(is_async ? StartCopy(tensor, entry) : Copy(tensor, entry));
    }
    snapshot_.entries_.push_back(std::move(entry));
    return absl::OkStatus();
  }

  absl::Status Copy(const ConstTensorView& tensor, const Entry& entry) {
    CONVOY_RETURN_IF_ERROR(snapshot_.buffer_->Reserve(used_ + entry.size));
    used_ += (entry.size + kAlignment - 1) / kAlignment * kAlignment;
    return CopyToHost(ranks_, tensor, snapshot_.bytes(entry).data());
  }

  // Queues the copy on the tensor's own stream, so that it runs after the last update and before
  // the next.
  absl::Status StartCopy(const ConstTensorView& tensor, Entry& entry) {
    GpuStream stream = tensor.gpu()->stream;
    CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(ranks_, *tensor.gpu()));
    CONVOY_ASSIGN_OR_RETURN(entry.pinned, options_.pinned->Take(transport->gpu(), entry.size));
    if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
    return transport->gpu().Copy(tensor.bytes(), entry.pinned, stream);
  }

  absl::Status Summarize(const ConstTensorView& tensor, Entry& entry) {
    if (!tensor.gpu()) {
      entry.checksum = Crc32c(tensor.bytes());
      return absl::OkStatus();
    }
    GpuStream stream = tensor.gpu()->stream;
    CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(ranks_, *tensor.gpu()));
    const size_t count = kFewestSums * std::clamp<size_t>(entry.size >> 20U, 1, kFewestSums);
    CONVOY_ASSIGN_OR_RETURN(std::byte* const pinned,
                            options_.pinned->Take(transport->gpu(), count * sizeof(double)));
    const std::span sums(reinterpret_cast<double*>(pinned), count);
    std::ranges::fill(sums, 0);
    entry.sums = std::as_bytes(sums);
    if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
    return transport->gpu().AddUp({const_cast<std::byte*>(tensor.data()), entry.size},
                                  tensor.spec().dtype, sums, stream);
  }

  void Note(absl::string_view name, const absl::Status& status) {
    if (status.ok()) return;
    misuse_.Update(Prefix(absl::StrCat("Cannot write '", JoinNames(state_, name), "': "), status));
  }

  Snapshot& snapshot_;
  const Communicator& ranks_;
  const Options& options_;
  std::vector<GpuStream> streams_;
  std::vector<size_t> share_sizes_;
  std::string state_;
  size_t used_ = 0;
  absl::Status misuse_;
};

absl::StatusOr<Snapshot> Snapshot::Capture(Job& job, const StateList& list, PageBuffer& buffer,
                                           const Options& options) {
  Snapshot snapshot(buffer);
  if (options.pinned != nullptr) options.pinned->Rewind();
  Writer writer(snapshot, job.communicator(), options);
  for (const auto& [name, state] : list.states) {
    if (options.takes && !options.takes(name)) continue;
    const absl::Status status = writer.Visit(name, *state);
    if (status.ok()) continue;
    return Locate(status, {job.rank(), job.host(), options.step,
                           absl::StrCat("saving the state '", name, "'")});
  }
  buffer.ReleaseFrom(writer.used());
  if (const std::shared_ptr<GpuTransport> transport = job.communicator().services().gpu()) {
    CONVOY_ASSIGN_OR_RETURN(const auto mark, transport->MarkStreams(writer.streams()));
    snapshot.await_gpu_ = [transport, mark](const Cancellation& interrupt) {
      return transport->AwaitMark(mark, interrupt);
    };
  }
  return snapshot;
}

absl::Status Snapshot::CheckAcrossRanks(Agreement& ranks) const {
  constexpr const char* kDoing = "comparing the ranks' states";
  const absl::StatusOr<std::string> list = ListReplicated(entries_);
  const auto digest = static_cast<int64_t>(std::hash<std::string>()(list.value_or("")));
  CONVOY_ASSIGN_OR_RETURN(const auto digests, ranks.ExchangeNumbers(kDoing, list.status(), digest));
  if (std::ranges::count(digests, digest) == std::ssize(digests)) return absl::OkStatus();
  CONVOY_ASSIGN_OR_RETURN(const std::string chief_list,
                          ranks.communicator().BroadcastString(*list));
  return ranks.Agree(kDoing, CompareLists(chief_list, *list, ranks.communicator().rank()));
}

}  // namespace convoy
