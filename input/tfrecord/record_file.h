// The reader of one TFRecord file, on which RecordReader, RecordSet and pipelines are built.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "convoy/input/files.h"
#include "convoy/input/records.h"
#include "convoy/input/source.h"
#include "core/internal/descriptor.h"
#include "core/internal/failure.h"

namespace convoy {

class Unpacker;

// Reads as RecordReader does, but can also resume at a position that an earlier reader reached.
class RecordFile {
 public:
  struct Place {
    int64_t index = 0;
    int64_t offset = 0;
  };

  // Everything needed to begin reading at a place without reading what comes before it.
  struct Entrance {
    Place place;
    // For a compressed file: zlib's state, and the bytes that it has already unpacked past `place`.
    std::shared_ptr<const Unpacker> unpacker;
    std::string unpacked;
  };

  // `location` is a path or a URL.
  static absl::StatusOr<std::unique_ptr<RecordFile>> Open(const std::string& location,
                                                          const RecordOptions& options);
  // `stop` may be null. Once it is set, a wait for a server returns Cancelled.
  static absl::StatusOr<std::unique_ptr<RecordFile>> Open(const ListedFile& listed,
                                                          const RecordOptions& options,
                                                          const std::atomic<bool>* stop,
                                                          const Entrance& entrance);
  RecordFile(const RecordFile&) = delete;
  RecordFile& operator=(const RecordFile&) = delete;
  ~RecordFile();

  absl::StatusOr<Record> Next();

  Place place() const { return place_; }
  Entrance MakeEntrance() const;
  // Moves forward to a position that place() has returned before. A compressed file must be
  // unpacked up to there, which returns Cancelled once `stop` is set.
  absl::Status MoveTo(Place place, const std::atomic<bool>& stop);

  bool is_compressed() const { return unpacker_ != nullptr; }
  bool IsShorterThan(uint64_t size) const;
  // Frees the buffer if a very large record has grown it. That invalidates the last record
  // returned.
  void ReleaseLargeBuffer();

  Damage& damage() { return damage_; }

 private:
  RecordFile(std::string path, const RecordOptions& options);

  absl::Status Start(const Entrance& entrance);
  absl::Status Seek(int64_t offset);
  absl::StatusOr<size_t> ReadFromFile(std::span<char> out);
  absl::StatusOr<Record> FindRecord();
  absl::Status NoteDamage(absl::string_view kind, absl::string_view problem);
  absl::Status End(absl::string_view cut);
  std::string Here() const;

  absl::string_view buffered() const { return {&buffer_[begin_], end_ - begin_}; }
  // Buffers at least `size` bytes, unless the data ends first.
  absl::Status Buffer(size_t size);
  void Consume(size_t size);

  const std::string path_;
  const RecordOptions options_;
  // A local file has the descriptor, which may be that of a pipe. A URL has the other two.
  Descriptor descriptor_;
  std::unique_ptr<ObjectReader> remote_;
  uint64_t remote_offset_ = 0;
  std::unique_ptr<Unpacker> unpacker_;  // Null for a plain file.
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool data_ended_ = false;
  Place place_;           // The position of buffer_[begin_].
  bool is_lost_ = false;  // Whether it is in a damaged stretch, searching for a good record.
  Damage damage_;
  // The error or EndOfInput that ended the reading. Every later call to Next returns it again.
  std::optional<Failure> outcome_;
};

}  // namespace convoy
