#include "state/checkpoint_loader.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/segments.h"
#include "core/internal/macros.h"
#include "state/messages.pb.h"

namespace convoy {
namespace {

using Tensors = std::vector<const StoredTensor*>;

constexpr uint64_t kDeliveryBytes = 4 << 20;

// Sorts the tensors by file and offset, so that each file is read sequentially.
Tensors InFileOrder(const Manifest& manifest) {
  Tensors tensors;
  for (const StoredTensor& tensor : manifest.tensors) tensors.push_back(&tensor);
  std::ranges::stable_sort(tensors, {}, [](const StoredTensor* tensor) {
    const Extent first = tensor->pieces.empty() ? Extent() : tensor->pieces.front();
    return std::tuple(first.file, first.offset);
  });
  return tensors;
}

Extents PiecesOf(const Tensors& tensors) {
  Extents extents;
  for (const StoredTensor* tensor : tensors) {
    for (const Extent& piece : tensor->pieces) Append(extents, piece);
  }
  return extents;
}

// Returns the extents of all file headers and of `tensors`, sorted by file and offset.
Extents HeadersAnd(const Tensors& tensors, const Manifest& manifest) {
  Extents pieces = PiecesOf(tensors);
  for (uint32_t file = 0; file < manifest.files.size(); ++file) {
    pieces.push_back({.file = file, .size = manifest.files[file].header_size});
  }
  std::ranges::sort(pieces, {}, [](const Extent& e) { return std::tuple(e.file, e.offset); });
  return pieces;
}

}  // namespace

CheckpointLoader::CheckpointLoader(Agreement& ranks, CheckpointReader reader, bool shared)
    : ranks_(ranks),
      communicator_(ranks.communicator()),
      reader_(std::move(reader)),
      shared_(shared) {
  loaded_.step = manifest().step;
  loaded_.fetch_shard = [this](const std::string& name, uint64_t begin, std::span<std::byte> out) {
    return FetchShard(name, begin, out);
  };
}

absl::StatusOr<std::string> CheckpointLoader::Load(const StateList& program, PageBuffer& buffer) {
  const int size = communicator_.size();
  Tensors replicated;
  std::vector<Tensors> per_rank(size);
  Tensors left_on_disk;
  const bool has_same_ranks = std::ssize(manifest().ranks) == size;
  std::set<absl::string_view> replicated_names;
  std::set<absl::string_view> names_on_disk;
  for (const StoredTensor& tensor : manifest().tensors) {
    if (tensor.kind != TensorKind::kReplicated) continue;
    replicated_names.insert(tensor.name);
    // Reading any part of a tensor takes a whole block, so slicing a smaller one would save
    // nothing.
    if (!program.sliced.empty() && tensor.spec.bytes() > kChecksumBlockBytes) {
      names_on_disk.insert(tensor.name);
    }
  }
  for (const StoredTensor* tensor : InFileOrder(manifest())) {
    if (tensor->kind == TensorKind::kSharded || names_on_disk.contains(tensor->name)) {
      left_on_disk.push_back(tensor);
      const bool is_own_copy = has_same_ranks && tensor->rank == communicator_.rank();
      if (tensor->kind != TensorKind::kPerRank || is_own_copy) LeaveOnDisk(*tensor);
    } else if (tensor->kind == TensorKind::kReplicated) {
      replicated.push_back(tensor);
    } else if (!has_same_ranks && replicated_names.contains(tensor->name)) {
      // This is a worker's differing copy of a replicated tensor. The number of ranks has changed,
      // so every rank gets the chief's copy.
      left_on_disk.push_back(tensor);
    } else {
      (tensor->rank < size ? per_rank[tensor->rank] : left_on_disk).push_back(tensor);
      if (!has_same_ranks) loaded_.need_not_fit.insert(tensor->name);
    }
  }
  const Tensors& own = per_rank[communicator_.rank()];
  const uint64_t replicated_size = TotalSize(PiecesOf(replicated));
  const uint64_t own_size = TotalSize(PiecesOf(own));
  CONVOY_RETURN_IF_ERROR(
      ranks_.Agree("making room for a checkpoint", buffer.Reserve(replicated_size + own_size)));
  const std::span replicated_bytes = buffer.bytes(0, replicated_size);
  const std::span own_bytes = buffer.bytes(replicated_size, own_size);
  Place(replicated, replicated_bytes);
  // This comes second, so that a rank's own copy of a tensor replaces the chief's.
  Place(own, own_bytes);

  CONVOY_RETURN_IF_ERROR(LoadReplicated(PiecesOf(replicated), replicated_bytes));
  for (int rank = 0; rank < size; ++rank) {
    CONVOY_RETURN_IF_ERROR(Deliver(PiecesOf(per_rank[rank]), rank, own_bytes));
  }
  const Extents rest = HeadersAnd(left_on_disk, manifest());
  const auto [begin, count] = ShareOf(communicator_.rank(), TotalSize(rest));
  read_status_.Update(reader_.Verify(Slice(rest, begin, count)));

  const bool damaged = absl::IsDataLoss(read_status_);
  CONVOY_ASSIGN_OR_RETURN(
      const auto damages,
      ranks_.Exchange("checking a checkpoint", damaged ? absl::OkStatus() : read_status_,
                      read_status_.message()));
  for (const std::string& damage : damages) {
    if (!damage.empty()) return damage;
  }
  return "";
}

void CheckpointLoader::Place(const Tensors& tensors, std::span<std::byte> memory) {
  for (const StoredTensor* tensor : tensors) {
    const size_t size = tensor->spec.bytes();
    loaded_.tensors[tensor->name] = {
        .kind = tensor->kind, .spec = tensor->spec, .bytes = memory.first(size)};
    memory = memory.subspan(size);
  }
}

void CheckpointLoader::LeaveOnDisk(const StoredTensor& tensor) {
  // A rank's own copy of a tensor replaces the chief's, whichever comes first.
  if (on_disk_.contains(tensor.name) && tensor.kind != TensorKind::kPerRank) return;
  on_disk_[tensor.name] = &tensor;
  loaded_.tensors[tensor.name] = {.kind = tensor.kind, .spec = tensor.spec, .is_on_disk = true};
}

absl::Status CheckpointLoader::LoadReplicated(const Extents& extents, std::span<std::byte> out) {
  const auto [begin, size] = ShareOf(communicator_.rank(), out.size());
  const std::span share = out.subspan(begin, size);
  read_status_.Update(reader_.Read(Slice(extents, begin, size), share));
  if (shared_ && !communicator_.services().gpu()) {
    return communicator_.AllGather(AsTensor(share), AsTensor(out)).Wait();
  }
  for (int rank = 0; rank < (shared_ ? communicator_.size() : 1); ++rank) {
    const auto [first, count] = ShareOf(rank, out.size());
    Segments bytes;
    bytes.Append(out.subspan(first, count));
    CONVOY_RETURN_IF_ERROR(BroadcastInBulk(communicator_, bytes, rank));
  }
  return absl::OkStatus();
}

// Every rank calls it. It reads `extents` into `out` on `rank`, and leaves other ranks' `out`
// alone.
absl::Status CheckpointLoader::Deliver(const Extents& extents, int rank, std::span<std::byte> out) {
  const bool mine = rank == communicator_.rank();
  if (shared_ || rank == 0) {
    if (mine) read_status_.Update(reader_.Read(extents, out));
    return absl::OkStatus();
  }
  const uint64_t total = TotalSize(extents);
  std::vector<std::byte> scratch(mine ? 0 : std::min(total, kDeliveryBytes));
  for (uint64_t at = 0; at < total; at += kDeliveryBytes) {
    const uint64_t size = std::min(kDeliveryBytes, total - at);
    const std::span chunk = mine ? out.subspan(at, size) : std::span(scratch).first(size);
    if (communicator_.rank() == 0) {
      read_status_.Update(reader_.Read(Slice(extents, at, size), chunk));
    }
    CONVOY_RETURN_IF_ERROR(communicator_.Broadcast(AsTensor(chunk)).Wait());
  }
  return absl::OkStatus();
}

absl::Status CheckpointLoader::FetchShard(const std::string& name, uint64_t begin,
                                          std::span<std::byte> out) {
  const StoredTensor* tensor = on_disk_.at(name);
  if (shared_) return reader_.Read(Slice(tensor->pieces, begin, out.size()), out);
  wire::ShardRequest own;
  own.set_tensor(tensor - manifest().tensors.data());
  own.set_begin(begin);
  own.set_size(out.size());
  CONVOY_ASSIGN_OR_RETURN(
      const auto requests,
      ranks_.ExchangeMessages(absl::StrCat("reading a shard of '", name, "'"), read_status_, own));
  const auto is_the_same = [&](const wire::ShardRequest& other) {
    return other.tensor() == own.tensor() && other.begin() == begin && other.size() == out.size();
  };
  if (std::ranges::all_of(requests, is_the_same)) {
    CONVOY_RETURN_IF_ERROR(LoadReplicated(Slice(tensor->pieces, begin, out.size()), out));
    return read_status_;
  }
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    const wire::ShardRequest& request = requests[rank];
    const Extents& pieces = manifest().tensors.at(request.tensor()).pieces;
    CONVOY_RETURN_IF_ERROR(Deliver(Slice(pieces, request.begin(), request.size()), rank, out));
  }
  return read_status_;
}

// Returns the offset and size of the part of `total` bytes that `rank` reads.
std::pair<uint64_t, uint64_t> CheckpointLoader::ShareOf(int rank, uint64_t total) const {
  const uint64_t readers = shared_ ? communicator_.size() : 1;
  const uint64_t each = (total + readers - 1) / readers;
  const uint64_t begin = std::min(total, each * rank);
  return {begin, std::min(each, total - begin)};
}

}  // namespace convoy
