#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "convoy/input/records.h"
#include "core/internal/descriptor.h"
#include "core/internal/failure.h"

namespace convoy {

class Unpacker;

// What skip_damaged has passed over.
struct Damage {
  int64_t count = 0;
  std::string first;  // In words.

  void Add(const Damage& later) {
    if (count == 0) first = later.first;
    count += later.count;
  }
};

// A RecordReader that can also go on where an earlier one was.
class RecordFile {
 public:
  struct Place {
    int64_t index = 0;
    int64_t offset = 0;
  };

  // All that it takes to begin reading at a place, without reading what comes before.
  struct Entrance {
    Place place;
    // For a compressed file: zlib's state, and what it has unpacked beyond `place`.
    std::shared_ptr<const Unpacker> unpacker;
    std::string unpacked;
  };

  static absl::StatusOr<std::unique_ptr<RecordFile>> Open(std::string path,
                                                          const RecordOptions& options);
  static absl::StatusOr<std::unique_ptr<RecordFile>> Open(std::string path,
                                                          const RecordOptions& options,
                                                          const Entrance& entrance);
  RecordFile(const RecordFile&) = delete;
  RecordFile& operator=(const RecordFile&) = delete;
  ~RecordFile();

  absl::StatusOr<Record> Next();

  Place place() const { return place_; }
  Entrance MakeEntrance() const;
  // Moves forward to what place() once was. A compressed file has to be unpacked up to there, which
  // is given up once `stop` is set.
  absl::Status MoveTo(Place place, const std::atomic<bool>& stop);

  bool is_compressed() const { return unpacker_ != nullptr; }
  bool IsShorterThan(uint64_t size) const;
  // Gives back the memory that a very large record has taken. That record is not valid afterwards.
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
  Descriptor descriptor_;
  std::unique_ptr<Unpacker> unpacker_;  // Null for a plain file.
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool data_ended_ = false;
  Place place_;           // Of buffer_[begin_].
  bool is_lost_ = false;  // In a damaged stretch, searching for a good record.
  Damage damage_;
  std::optional<Failure> outcome_;  // What ended the reading.
};

}  // namespace convoy
