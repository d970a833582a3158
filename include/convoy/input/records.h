// Reads and writes TFRecord files: plain, gzip or zlib. Nothing here is thread-safe, and nothing
// needs a Job.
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

// The size of the largest record that can be written or read: 1 GiB.
inline constexpr size_t kMaxRecordBytes = size_t{1} << 30;

// One record of a TFRecord file. It views memory of the reader or pipeline that returned it.
struct Record {
  // The record's data, such as a serialized Example.
  absl::string_view bytes;
  // The path of the file that the record came from.
  absl::string_view file;
  // The record's position among the file's undamaged records, from 0.
  int64_t index = 0;
  // The record's byte offset in the file or, if that is compressed, in the decompressed data.
  int64_t offset = 0;
  // The seed for this sample's random augmentation in this epoch. Only a pipeline sets it.
  uint64_t seed = 0;

  // The record's location for an error message, such as "PATH, record 7".
  std::string Where() const;
};

// How a reader treats damaged records, oversized records and missing shards.
struct RecordOptions {
  // Whether damaged records are counted and skipped, instead of being an error.
  bool skip_damaged = false;
  // The largest record to accept. A larger one is an error before any memory is allocated for it,
  // even with `skip_damaged`.
  size_t max_record_bytes = kMaxRecordBytes;
  // Whether a RecordSet or a pipeline accepts files named like train-00003-of-00008 although their
  // folder lacks one of the set. A pipeline with Sharding::kOwnStream always accepts them.
  bool allow_missing_shards = false;
};

class RecordFile;

// Reads the records of a file or a pipe in order, and verifies every checksum.
class RecordReader {
 public:
  // Opens a file or a pipe. Its compression is detected from its content.
  static absl::StatusOr<RecordReader> Open(const std::filesystem::path& path,
                                           const RecordOptions& options = {});
  RecordReader(RecordReader&& other) noexcept;
  RecordReader& operator=(RecordReader&& other) noexcept;
  ~RecordReader();

  // Returns the next record, which is valid until the next call. Returns EndOfInput only after the
  // last byte of an intact file, and DataLoss, with the file and the offset, for damage. After an
  // error, every later call returns the same one.
  absl::StatusOr<Record> Next();

  // How many damaged records have been skipped. A damaged region in which records cannot be told
  // apart counts as one.
  int64_t damaged() const;

 private:
  explicit RecordReader(std::unique_ptr<RecordFile> file);

  std::unique_ptr<RecordFile> file_;
};

// Access by index to the records of some files, for an Evaluation. It holds only one batch in
// memory.
class RecordSet {
 public:
  // Opens the files that `patterns` give as paths or globs, and reads them once to count the
  // records.
  static absl::StatusOr<RecordSet> Open(const std::vector<std::string>& patterns,
                                        const RecordOptions& options = {});
  RecordSet(RecordSet&& other) noexcept;
  RecordSet& operator=(RecordSet&& other) noexcept;
  ~RecordSet();

  // The number of undamaged records in all the files.
  int64_t size() const;
  // How many damaged records were skipped while counting.
  int64_t damaged() const;

  // Returns the records at `indices`, which are valid until the next call. It is fast only for
  // ascending indices, since going back rereads a file from its start.
  absl::StatusOr<std::span<const Record>> Read(std::span<const int64_t> indices);

 private:
  struct Files;
  explicit RecordSet(std::unique_ptr<Files> files);

  std::unique_ptr<Files> files_;
};

// How a RecordWriter compresses its file.
enum class Compression : uint8_t { kNone, kGzip, kZlib };

// Writes a TFRecord file atomically: it appears, complete and synced, when Close succeeds. Until
// then an older file at the path is unchanged. A writer that is destroyed or killed first leaves no
// lasting file.
class RecordWriter {
 public:
  // Starts writing the file that Close will put at `path`.
  static absl::StatusOr<RecordWriter> Create(const std::filesystem::path& path,
                                             Compression compression = Compression::kNone);
  RecordWriter(RecordWriter&& other) noexcept;
  RecordWriter& operator=(RecordWriter&& other) noexcept;
  ~RecordWriter();

  // Appends one record. After an error, every later Write or Close returns the same one.
  absl::Status Write(absl::string_view bytes);
  // Syncs the file, and moves it to its path.
  absl::Status Close();

 private:
  class Output;
  explicit RecordWriter(std::unique_ptr<Output> output);

  std::unique_ptr<Output> output_;
};

}  // namespace convoy
