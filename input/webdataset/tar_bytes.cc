#include "input/webdataset/tar_bytes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/input/source.h"
#include "core/internal/macros.h"

namespace convoy {

absl::StatusOr<std::unique_ptr<TarBytes>> TarBytes::Open(const ListedShard& shard, int64_t offset,
                                                         const std::atomic<bool>& stop) {
  const RemoteOptions waiting{.should_stop = [&stop] { return stop.load(); }};
  CONVOY_ASSIGN_OR_RETURN(auto file, ObjectReader::Open(shard.object, waiting));
  auto bytes = std::make_unique<TarBytes>(shard, std::move(file), stop);
  CONVOY_RETURN_IF_ERROR(bytes->ChooseUnpacker());
  CONVOY_RETURN_IF_ERROR(bytes->SkipTo(offset));
  return bytes;
}

// A block stays in the processor's cache until its files have been copied out of it.
TarBytes::TarBytes(const ListedShard& shard, std::unique_ptr<ObjectReader> file,
                   const std::atomic<bool>& stop)
    : shard_(shard), file_(std::move(file)), stop_(stop), buffer_(128 << 10, '\0') {}

absl::Status TarBytes::ChooseUnpacker() {
  std::string head(10, '\0');
  CONVOY_ASSIGN_OR_RETURN(const size_t size, ReadStored(head));
  head.resize(size);
  unread_head_ = head;
  const auto read = [this](std::span<char> out) { return ReadStored(out); };
  const bool is_bzip2 = absl::StartsWith(head, "BZh") && absl::EndsWith(head, "1AY&SY");
  if (absl::StartsWith(head, "\x1f\x8b")) {
    gzip_.emplace("", read);
  } else if (ZstdUnpacker::Recognizes(head)) {
    zstd_.emplace(name(), read);
  } else if (is_bzip2 || absl::StartsWith(head, "\3757zXZ")) {
    return absl::FailedPreconditionError(
        absl::StrCat(name(), " is compressed with ", is_bzip2 ? "bzip2" : "xz",
                     ". Decompress it, or compress it with gzip or zstd instead."));
  }
  return absl::OkStatus();
}

// The blocks of a compressed shard lie where they would without the skip. How much zstd yields
// before damage depends on that, and a resumed run must get just as far.
absl::Status TarBytes::SkipTo(int64_t offset) {
  if (!is_compressed() && offset > 0) {
    unread_head_.clear();
    stored_offset_ = std::min<uint64_t>(offset, shard_.object.size);
    offset_ = static_cast<int64_t>(stored_offset_);
  }
  while (offset_ < offset) {
    CONVOY_ASSIGN_OR_RETURN(const absl::string_view block, NextBlock());
    if (block.empty()) {
      return absl::DataLossError(absl::StrCat(name(), " ends before offset ", offset,
                                              ", which the run had reached in it. Give the run "
                                              "the data that it had."));
    }
    if (offset_ > offset) left_over_ = block.substr(block.size() - (offset_ - offset));
  }
  offset_ = offset;
  return absl::OkStatus();
}

absl::StatusOr<absl::string_view> TarBytes::NextBlock() {
  if (stop_) return absl::CancelledError();
  absl::string_view block = std::exchange(left_over_, {});
  if (block.empty()) {
    std::span<char> room = buffer_;
    while (!room.empty()) {
      CONVOY_ASSIGN_OR_RETURN(const size_t count, ReadUnpacked(room));
      if (count == 0) break;
      room = room.subspan(count);
    }
    block = {buffer_.data(), buffer_.size() - room.size()};
  }
  offset_ += std::ssize(block);
  return block;
}

absl::StatusOr<size_t> TarBytes::ReadUnpacked(std::span<char> out) {
  if (gzip_) return gzip_->Read(out);
  if (zstd_) return zstd_->Read(out);
  return ReadStored(out);
}

absl::StatusOr<size_t> TarBytes::ReadStored(std::span<char> out) {
  if (!unread_head_.empty()) {
    const size_t count = unread_head_.copy(out.data(), out.size());
    unread_head_.erase(0, count);
    return count;
  }
  out = out.first(std::min<uint64_t>(out.size(), shard_.object.size - stored_offset_));
  CONVOY_ASSIGN_OR_RETURN(const size_t count,
                          file_->ReadAt(stored_offset_, std::as_writable_bytes(out)));
  if (count < out.size()) {
    return absl::DataLossError(name() +
                               " has shrunk during the run. Start the job again once it is whole.");
  }
  stored_offset_ += count;
  return count;
}

bool TarBytes::is_truncated() const {
  return (gzip_ && gzip_->is_truncated()) || (zstd_ && zstd_->is_truncated());
}

std::string TarBytes::corruption() const {
  if (gzip_) return gzip_->corruption();
  return zstd_ ? zstd_->corruption() : "";
}

}  // namespace convoy
