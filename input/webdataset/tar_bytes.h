// The bytes of a shard's tar archive, decompressed if the shard is compressed.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "input/tfrecord/unpacker.h"
#include "input/webdataset/shard_listing.h"
#include "input/webdataset/zstd_unpacker.h"

namespace convoy {

// Hands out an archive in blocks. libarchive's own decompression is not used, since it verifies no
// gzip checksum, and cannot start in the middle of an archive.
class TarBytes {
 public:
  // Opens the shard at `offset` of its archive, which is a multiple of 512. A plain shard seeks
  // there, and a compressed one is decompressed from its start. The compression is told from the
  // content. `shard` and `stop` must outlive the result.
  static absl::StatusOr<std::unique_ptr<TarBytes>> Open(const ListedShard& shard, int64_t offset,
                                                        const std::atomic<bool>& stop);
  // Use Open.
  TarBytes(const ListedShard& shard, std::unique_ptr<ObjectReader> file,
           const std::atomic<bool>& stop);
  TarBytes(const TarBytes&) = delete;
  TarBytes& operator=(const TarBytes&) = delete;

  // Returns the next block, which is valid until the next call, and is empty at the end. All but
  // the last end at a multiple of 512. Damage to compressed data is no error, but ends the data.
  absl::StatusOr<absl::string_view> NextBlock();

  // Where in the archive the next block begins.
  int64_t offset() const { return offset_; }
  const std::string& name() const { return shard_.name; }
  bool is_compressed() const { return gzip_ || zstd_; }
  // Once the data has ended, these say whether compressed data was truncated, and how it was
  // corrupt, if it was.
  bool is_truncated() const;
  std::string corruption() const;

 private:
  absl::Status ChooseUnpacker();
  absl::Status SkipTo(int64_t offset);
  absl::StatusOr<size_t> ReadStored(std::span<char> out);
  absl::StatusOr<size_t> ReadUnpacked(std::span<char> out);

  const ListedShard& shard_;
  const std::unique_ptr<ObjectReader> file_;
  const std::atomic<bool>& stop_;
  uint64_t stored_offset_ = 0;
  std::string unread_head_;  // What ChooseUnpacker has read, which saves a server a second request.
  std::optional<Unpacker> gzip_;
  std::optional<ZstdUnpacker> zstd_;
  std::string buffer_;
  absl::string_view left_over_;  // What SkipTo has read past its goal.
  int64_t offset_ = 0;
};

}  // namespace convoy
