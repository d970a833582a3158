// Groups the files of one shard into samples.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "convoy/input/webdataset.h"
#include "input/webdataset/shard_listing.h"
#include "input/webdataset/tar_reader.h"

namespace convoy {

// A sample ends where a file with another key begins, so the reader is always one header ahead. Its
// offset is that header's place in the archive, after decompression.
class WebSampleReader final : public ShardReader<WebSample> {
 public:
  // The shard is opened only by the first Next. All three arguments must outlive the reader, and
  // `shard` also its samples.
  WebSampleReader(const ListedShard& shard, const WebDataset& options,
                  const std::atomic<bool>& stop)
      : shard_(shard), options_(options), stop_(stop) {}

  absl::StatusOr<WebSample> Next(SampleMemory& memory) override;
  int64_t offset() const override { return tar_ ? tar_->offset() : start_; }
  absl::StatusOr<bool> Seek(const ShardPlace& place) override;

 private:
  // Reads on to the next file that belongs to a sample, or to the end of the archive.
  absl::Status Advance();
  absl::StatusOr<WebSample> ReadSample(SampleMemory& memory);
  // Counts the damage if the options allow that, and otherwise returns it as an error.
  absl::Status Tolerate(absl::string_view fault, absl::string_view remedy);

  const ListedShard& shard_;
  const WebDataset& options_;
  const std::atomic<bool>& stop_;
  int64_t start_ = 0;
  std::unique_ptr<TarReader> tar_;
  std::optional<TarReader::Header> ahead_;  // The file whose content comes next.
  size_t key_size_ = 0;                     // How much of its name is the key.
  std::vector<WebSample::File> files_;
};

}  // namespace convoy
