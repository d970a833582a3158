// Makes a Source of shards, which are files whose samples are read in order. The format supplies a
// ShardReader. It gets a new order of the shards in each epoch, their interleaving, a shuffle
// window, an exact resume, fingerprints, and the division by file among ranks.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/input/files.h"
#include "convoy/input/interleaving.h"
#include "convoy/input/shard_reader.h"
#include "convoy/input/source.h"

namespace convoy {

// The shard that a format is asked to open. All that it refers to outlives the reader.
struct ShardToOpen {
  // The shard's path. Samples may view it too.
  const std::string& path;
  // The size with which the shard was listed.
  uint64_t size;
  // The shard's index in Shards::files.
  int64_t number;
  // Once it is set, a slow call to the reader should give up and return Cancelled.
  const std::atomic<bool>& stop;
};

// How the samples of shards are mixed. The order of a run depends on all three fields.
struct ShardMixing {
  // A shuffle window is full at this many samples. Memory holds two windows.
  int64_t window_samples = 1 << 16;
  // A shuffle window is also full once its SampleMemory holds this many bytes.
  int64_t window_bytes = 128 << 20;
  // How many shards are read from at a time, at most, from 1 to 256.
  int open_shards = 16;
};

// The shards of a data set, and how to read them.
template <typename Sample>
struct Shards {
  // The shards, such as ListFiles returns. Only `open` and `content` interpret their paths, which
  // may thus be URLs. The part of a path after its last slash, and the size, enter the fingerprint.
  std::vector<ListedFile> files;
  // Opens a shard at its start. Several threads may call it at once.
  std::function<ShardReaderOr<Sample>(const ShardToOpen& shard)> open;
  // How the samples are mixed.
  ShardMixing mixing;
  // A hash of the format's own options, if any of them changes which samples a shard yields.
  uint64_t settings = 0;
  // Returns a fingerprint of the content of this rank's shards. The default reads local files.
  std::function<absl::StatusOr<uint64_t>(const std::vector<ListedFile>&)> content =
      FingerprintOfContent;
};

namespace detail {

// One rank's shards, and all that a sharded source does without knowing its type of sample.
class ShardList {
 public:
  using Content = std::function<absl::StatusOr<uint64_t>(const std::vector<ListedFile>&)>;
  using Open = std::function<absl::StatusOr<std::unique_ptr<ShardCursor>>(const ShardToOpen&)>;

  static absl::StatusOr<ShardList> Create(const std::vector<ListedFile>& files, ShardMixing mixing,
                                          uint64_t settings, const Content& content,
                                          const SourceOptions& options);

  // The result refers to this object and to `stop`.
  Interleaving Interleave(const Open& open, uint64_t seed, const std::atomic<bool>& stop) const;

  uint64_t fingerprint() const { return fingerprint_; }
  uint64_t fingerprint_of_content() const { return of_content_; }
  uint64_t fingerprint_of_whole() const { return of_whole_; }

 private:
  std::vector<ListedFile> files_;
  ShardMixing mixing_;
  SourceOptions options_;
  uint64_t fingerprint_ = 0;
  uint64_t of_content_ = 0;
  uint64_t of_whole_ = 0;
};

template <typename Sample>
class ShardedSource final : public Source<Sample> {
 public:
  ShardedSource(ShardList list, ShardList::Open open)
      : list_(std::move(list)), open_(std::move(open)) {}

  uint64_t fingerprint() const override { return list_.fingerprint(); }
  uint64_t fingerprint_of_content() const override { return list_.fingerprint_of_content(); }
  uint64_t fingerprint_of_whole() const override { return list_.fingerprint_of_whole(); }

  absl::StatusOr<std::unique_ptr<Stream<Sample>>> Open(
      const StreamStart& start, const std::atomic<bool>& stop) const override {
    return OpenInterleaved<Sample>(list_.Interleave(open_, start.seed, stop), start, stop);
  }

 private:
  const ShardList list_;
  const ShardList::Open open_;
};

}  // namespace detail

// Returns the source for a format's MakeSource, which passes its `options` on. The source keeps
// `shards.open`, and what that has captured, for as long as any reader or sample.
template <typename Sample>
SourceOr<Sample> MakeShardedSource(const Shards<Sample>& shards, const SourceOptions& options) {
  absl::StatusOr<detail::ShardList> list = detail::ShardList::Create(
      shards.files, shards.mixing, shards.settings, shards.content, options);
  if (!list.ok()) return list.status();
  return std::make_shared<detail::ShardedSource<Sample>>(*std::move(list), shards.open);
}

}  // namespace convoy
