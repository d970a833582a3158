#include "launch/memory/shelf.h"

#include "absl/strings/str_format.h"
#include "core/internal/macros.h"
#include "core/internal/this_host.h"
#include "keeper/internal/available_memory.h"

namespace convoy {
namespace {

std::string InMebibytes(uint64_t bytes) {
  return absl::StrFormat("%.1f MiB", static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

absl::StatusOr<const Shelf::File*> Shelf::Create(const wire::KeeperRequest::Create& request) {
  CONVOY_RETURN_IF_ERROR(closed_);
  if (request.slot().id() < newest_) return absl::InternalError("A newer snapshot has begun");
  if (request.slot().id() > newest_) BeginSnapshot(request.slot());

  const auto old = reusable_.find(request.rank());
  if (old == reusable_.end() || old->second.size < request.size()) {
    CONVOY_RETURN_IF_ERROR(CheckRoomFor(request.size()));
  }
  if (old == reusable_.end()) {
    reusable_.clear();  // The ranks are spread in another way now.
    CONVOY_ASSIGN_OR_RETURN(MemoryFile memory, MemoryFile::Create());
    reusable_.emplace(request.rank(), File{std::move(memory)});
  }
  File file = std::move(reusable_.extract(request.rank()).mapped());
  CONVOY_RETURN_IF_ERROR(file.memory.Resize(request.size()));
  file.size = request.size();
  return &files_.insert_or_assign({newest_, request.rank()}, std::move(file)).first->second;
}

absl::StatusOr<const Shelf::File*> Shelf::Find(const wire::KeptFile& id) const {
  CONVOY_RETURN_IF_ERROR(closed_);
  const auto found = files_.find({id.snapshot(), id.rank()});
  if (found != files_.end()) return &found->second;
  return absl::DataLossError("The keeper on " + HostName() + " does not have the file");
}

void Shelf::FreeIfOlderThan(uint64_t snapshot) {
  if (newest_ >= snapshot) return;
  files_.clear();
  reusable_.clear();
}

void Shelf::FreeIfMemoryIsShort() {
  const uint64_t held = ResidentBytes();
  if (held == 0) return;
  const uint64_t available = AvailableMemory();
  if (available >= held / 2) return;
  Close(absl::ResourceExhaustedError(
      absl::StrFormat("On %s only %s was left, so snapshots have given back their %s.", HostName(),
                      InMebibytes(available), InMebibytes(held))));
}

void Shelf::Close(absl::Status reason) {
  closed_.Update(std::move(reason));
  files_.clear();
  reusable_.clear();
}

void Shelf::BeginSnapshot(const wire::SnapshotSlot& slot) {
  newest_ = slot.id();
  reusable_.clear();
  for (auto at = files_.begin(); at != files_.end();) {
    const auto [snapshot, rank] = at->first;
    if (snapshot != slot.keep()) reusable_.insert_or_assign(rank, std::move(at->second));
    at = snapshot == slot.keep() ? std::next(at) : files_.erase(at);
  }
}

// Counts the newest snapshot twice, since the next will need as much beside it.
absl::Status Shelf::CheckRoomFor(uint64_t size) const {
  uint64_t needed = 2 * size;
  for (const auto& [id, file] : files_) needed += id.first == newest_ ? 2 * file.size : 0;
  const uint64_t available = AvailableMemory();
  if (needed <= (available / 2) + (ResidentBytes() / 2)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("On %s they need %s or more, and may take half of the %s that is available.",
                      HostName(), InMebibytes(needed), InMebibytes(available + ResidentBytes())));
}

uint64_t Shelf::ResidentBytes() const {
  uint64_t bytes = 0;
  for (const auto& [id, file] : files_) bytes += file.memory.ResidentBytes();
  for (const auto& [rank, file] : reusable_) bytes += file.memory.ResidentBytes();
  return bytes;
}

}  // namespace convoy
