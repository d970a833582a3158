// TFRecord files: plain, gzip or zlib. Nothing here is thread-safe, and nothing needs a Job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/core/status.h"

namespace convoy {

// A larger record is neither written nor read.
inline constexpr size_t kMaxRecordBytes = size_t{1} << 30;

// A view of memory that belongs to whoever handed out the record.
struct Record {
  absl::string_view bytes;
  absl::string_view file;
  int64_t index = 0;   // Among the file's good records, from 0.
  int64_t offset = 0;  // In the file; in a compressed one, in its unpacked data.
  // From a pipeline: the seed for this sample's random augmentation in this epoch.
  uint64_t seed = 0;

  // "PATH, record 7", to begin an error with.
  std::string Where() const;
};

struct RecordOptions {
  // Count damage and go on with the next good record, instead of failing.
  bool skip_damaged = false;
  // A record that claims more is refused before any memory is taken for it. That is no damage.
  size_t max_record_bytes = kMaxRecordBytes;
  // For a RecordSet or a pipeline. Files named like train-00003-of-00008 are refused if their
  // folder lacks one of the set, unless this is true or the sharding is Sharding::kOwnStream.
  bool allow_missing_shards = false;
};

class RecordFile;

// Reads a file or a pipe from start to end, and checks every checksum. The content tells how it is
// compressed.
class RecordReader {
 public:
  static absl::StatusOr<RecordReader> Open(const std::filesystem::path& path,
                                           const RecordOptions& options = {});
  RecordReader(RecordReader&& other) noexcept;
  RecordReader& operator=(RecordReader&& other) noexcept;
  ~RecordReader();

  // The record is valid until the next call. EndOfInput comes only after the last byte of a whole
  // file; damage is DataLoss, with the file and the offset. Every later call gives the same error.
  absl::StatusOr<Record> Next();

  // How many damaged records have been skipped. A stretch in which they cannot be told apart counts
  // as one.
  int64_t damaged() const;

 private:
  explicit RecordReader(std::unique_ptr<RecordFile> file);

  std::unique_ptr<RecordFile> file_;
};

// The records of some files by their number, for an Evaluation. It holds one batch in memory.
class RecordSet {
 public:
  // Reads all files once, to count. `patterns` are paths or globs.
  static absl::StatusOr<RecordSet> Open(const std::vector<std::string>& patterns,
                                        const RecordOptions& options = {});
  RecordSet(RecordSet&& other) noexcept;
  RecordSet& operator=(RecordSet&& other) noexcept;
  ~RecordSet();

  int64_t size() const;
  int64_t damaged() const;

  // The records are valid until the next call. Fast for rising indices: going back reads a file
  // from its start.
  absl::StatusOr<std::span<const Record>> Read(std::span<const int64_t> indices);

 private:
  struct Files;
  explicit RecordSet(std::unique_ptr<Files> files);

  std::unique_ptr<Files> files_;
};

enum class Compression : uint8_t { kNone, kGzip, kZlib };

// The file appears, whole and synced, when Close succeeds. Until then an older file stays as it is,
// and a writer that is destroyed or killed leaves no file that lasts.
class RecordWriter {
 public:
  static absl::StatusOr<RecordWriter> Create(const std::filesystem::path& path,
                                             Compression compression = Compression::kNone);
  RecordWriter(RecordWriter&& other) noexcept;
  RecordWriter& operator=(RecordWriter&& other) noexcept;
  ~RecordWriter();

  // After an error, every later call returns it.
  absl::Status Write(absl::string_view bytes);
  absl::Status Close();

 private:
  class Output;
  explicit RecordWriter(std::unique_ptr<Output> output);

  std::unique_ptr<Output> output_;
};

}  // namespace convoy
