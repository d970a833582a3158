// Reads WebDataset shards: tar archives, plain or compressed with gzip or zstd, in which adjacent
// files with the same name up to the first dot make one sample. Shards may be local files, or
// s3://, https:// or http:// URLs. Link to convoy::webdataset.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/input/shards.h"

namespace convoy {

// One sample of a WebDataset. It views memory of the pipeline or reader that returned it.
struct WebSample {
  // One file of a sample.
  struct File {
    // All that follows the first dot of the file's name, in lower case: "jpg" or "seg.png".
    absl::string_view extension;
    // The file's content.
    absl::string_view bytes;
  };

  // Returns the content of the file with this extension. `extensions` may list several, as in
  // "jpg;png", of which the first that the sample has counts. If it has none, the error names the
  // sample and the extensions that it does have.
  absl::StatusOr<absl::string_view> Bytes(absl::string_view extensions) const;
  // Works like Bytes, for a file that holds a decimal integer, as a "cls" file does.
  absl::StatusOr<int64_t> Int64(absl::string_view extensions) const;
  // The sample's location for an error message, such as "PATH, sample 'n01/0042'".
  std::string Where() const;

  // The path in the archive that the sample's files share, up to their extensions.
  absl::string_view key;
  // The sample's files, sorted by extension. There is at least one.
  std::span<const File> files;
  // The path of the shard that the sample came from, or its URL without any password or query.
  absl::string_view shard;
  // The seed for this sample's random augmentation in this epoch. Only a pipeline sets it.
  uint64_t seed = 0;
};

// The format for AddPipeline. Each epoch takes the shards in a new order, reads from several in
// turn until a shuffle window is full, and shuffles that window.
struct WebDataset {
  // The type of the samples that the map function receives.
  using Sample = WebSample;

  // Lists the shards, and returns their source. AddPipeline calls it.
  SourceOr<WebSample> MakeSource(const SourceOptions& options) const;

  // The shards, as paths or URLs with braces, such as "s3://bucket/train-{000..146}.tar". Paths and
  // s3:// URLs may also be globs, and "::" joins several patterns in one string. Every shard that
  // is named must exist, and one that is named twice is read twice.
  std::vector<std::string> patterns;
  // The size of the shuffle window, and how many shards are read at a time.
  ShardMixing mixing;
  // Whether damage is counted and skipped, instead of being an error. A shard that is damaged or
  // cut off is then read up to there. A failure to read or download is never skipped.
  bool skip_damaged = false;
  // The largest sample to accept, where each file counts 512 bytes more than its content. A larger
  // one is an error before memory is allocated for it, even with `skip_damaged`.
  int64_t max_sample_bytes = 1 << 30;
};

// Reads the samples of a WebDataset once, in the order of its shards. It needs no Job, and holds
// one sample in memory. Not thread-safe.
class WebDatasetReader {
 public:
  // Lists the shards. It ignores `data.mixing`.
  static absl::StatusOr<WebDatasetReader> Open(const WebDataset& data);
  WebDatasetReader(WebDatasetReader&& other) noexcept;
  WebDatasetReader& operator=(WebDatasetReader&& other) noexcept;
  ~WebDatasetReader();

  // Returns the next sample, which is valid until the next call, or EndOfInput after the last.
  // After an error, every later call returns the same one.
  absl::StatusOr<WebSample> Next();
  // Goes back to the first sample.
  void Rewind();

  // The damage that has been skipped since the first sample.
  const Damage& damage() const;

 private:
  struct State;
  explicit WebDatasetReader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace convoy
