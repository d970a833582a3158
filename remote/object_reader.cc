// The ObjectReader of convoy/remote/objects.h, for a local file and for a URL.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/remote/objects.h"
#include "core/internal/activity.h"
#include "core/internal/file_system.h"
#include "core/internal/macros.h"
#include "remote/internal/object_client.h"
#include "remote/object_piece.h"
#include "remote/retries.h"

namespace convoy {
namespace {

// Returns the part of `out` that an object of `size` bytes can fill from `offset`.
std::span<std::byte> WithinObject(uint64_t size, uint64_t offset, std::span<std::byte> out) {
  return out.first(std::min<uint64_t>(out.size(), size - std::min(offset, size)));
}

class LocalReader final : public ObjectReader {
 public:
  explicit LocalReader(std::unique_ptr<ReadableFile> file) : file_(std::move(file)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<std::byte> out) override {
    out = WithinObject(file_->size(), offset, out);
    CONVOY_RETURN_IF_ERROR(file_->ReadAt(offset, out));
    ActivityScope::Progress();
    return out.size();
  }

 private:
  const std::unique_ptr<ReadableFile> file_;
};

// It asks for a short range after a jump, which wastes little on a reader that jumps again. Each
// range that continues the last is longer, so a reader that goes straight on sends few requests.
class UrlReader final : public ObjectReader {
 public:
  UrlReader(ObjectInfo object, RemoteOptions options)
      : object_(std::move(object)), client_(std::move(options)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<std::byte> out) override {
    out = WithinObject(object_.size, offset, out);
    Retries retries(client_.options());
    for (size_t filled = 0; filled < out.size();) {
      const absl::StatusOr<size_t> count = ReadSome(offset + filled, out.subspan(filled));
      if (count.ok()) {
        filled += *count;
        retries.Reset();
        continue;
      }
      end_ = position_;  // The response is of no more use.
      CONVOY_RETURN_IF_ERROR(Cannot("read", object_.location, retries.PauseAfter(count.status())));
    }
    return out.size();
  }

 private:
  static constexpr uint64_t kShortestRange = 64 << 10;
  static constexpr uint64_t kLongestSkip = 1 << 20;  // A longer jump starts a new request.
  static constexpr uint64_t kLongestRange = 256 << 20;

  // Reads at least one byte at `offset`.
  absl::StatusOr<size_t> ReadSome(uint64_t offset, std::span<std::byte> out) {
    const bool is_coming = position_ <= offset && offset < end_ &&
                           (offset - position_ <= kLongestSkip || !knows_ranges_);
    if (!is_coming) CONVOY_RETURN_IF_ERROR(Request(offset, out.size()));
    std::vector<std::byte> skipped(std::min<uint64_t>(offset - position_, 64 << 10));
    while (position_ < offset) {
      CONVOY_RETURN_IF_ERROR(Receive(WithinObject(offset, position_, skipped)).status());
    }
    return Receive(WithinObject(end_, position_, out));
  }

  absl::StatusOr<size_t> Receive(std::span<std::byte> out) {
    CONVOY_ASSIGN_OR_RETURN(const size_t count, client_.Read(out));
    if (count == 0) return absl::UnavailableError("the server's answer ended early");
    position_ += count;
    return count;
  }

  absl::Status Request(uint64_t offset, uint64_t wanted) {
    range_ =
        offset == end_ ? std::clamp(4 * range_, kShortestRange, kLongestRange) : kShortestRange;
    const uint64_t end = offset + std::min(std::max(range_, wanted), object_.size - offset);
    const absl::StatusOr<HttpResponse> response =
        client_.Begin({.url = object_.location,
                       .headers = {{"range", absl::StrCat("bytes=", offset, "-", end - 1)}}});
    if (absl::IsOutOfRange(response.status())) return Changed();
    CONVOY_RETURN_IF_ERROR(response.status());
    CONVOY_ASSIGN_OR_RETURN(const ObjectPiece piece, ObjectPiece::Of(*response));
    if (piece.object_size != object_.size ||
        (!object_.version.empty() && piece.version != object_.version)) {
      return Changed();
    }
    if (offset < piece.begin || offset >= piece.end) {
      return absl::FailedPreconditionError("the server sent other bytes than it was asked for");
    }
    object_.version = piece.version;
    knows_ranges_ = response->status == 206;
    position_ = piece.begin;
    end_ = piece.end;
    return absl::OkStatus();
  }

  static absl::Status Changed() {
    return absl::FailedPreconditionError(
        "it has changed since the job first looked at it. Leave the objects that a job reads as "
        "they are, and store new data under new names");
  }

  ObjectInfo object_;
  ObjectClient client_;
  // The bytes from `position_` up to `end_` are still to come in the current response.
  uint64_t position_ = 0;
  uint64_t end_ = 0;
  uint64_t range_ = 0;
  bool knows_ranges_ = true;  // If the server does not, each request starts from the first byte.
};

}  // namespace

absl::StatusOr<std::unique_ptr<ObjectReader>> ObjectReader::Open(ObjectInfo object,
                                                                 RemoteOptions options) {
  if (IsUrl(object.location)) {
    return std::make_unique<UrlReader>(std::move(object), std::move(options));
  }
  CONVOY_ASSIGN_OR_RETURN(auto file, MakePosixFileSystem()->OpenForReading(object.location));
  return std::make_unique<LocalReader>(std::move(file));
}

}  // namespace convoy
