// Reads tokens through memory maps, and keeps the memory of those from growing with the data.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/internal/mutex.h"
#include "input/tokens/token_file.h"

namespace convoy {

// Maps each file when it is first read. A page that has been read counts towards the process's
// resident size for as long as it is mapped, and so do up to 2 MiB around it. The reader therefore
// gives the pages back after each read, and drops its maps from time to time to free their page
// tables. That costs several times as much as the copy, which no training notices. Only while a
// program does little but read, the reader is *hurried*, and keeps its pages for a few seconds.
// Thread-safe.
class TokenReader {
 private:
  using Time = std::chrono::steady_clock::time_point;
  using Duration = std::chrono::nanoseconds;
  class Maps;

 public:
  // The reads of one batch, on one thread. The maps that it uses stay until it is destroyed.
  class Batch {
   public:
    explicit Batch(TokenReader& reader);
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    ~Batch();

    // Fills `out` from token `first` of `file`, which must outlive the reader.
    absl::Status Read(const TokenFile& file, int64_t first, std::span<int64_t> out);
    // Says that `count` tokens from `first` on will be read soon.
    void Expect(const TokenFile& file, int64_t first, int64_t count) const;

   private:
    TokenReader& reader_;
    const Time began_ = std::chrono::steady_clock::now();
    const bool is_hurried_;
    std::shared_ptr<Maps> maps_;
    int64_t reads_ = 0;
    const TokenFile* file_ = nullptr;  // The file of the latest read, and where it is mapped.
    const std::byte* mapped_ = nullptr;
  };

  TokenReader();

 private:
  // Returns the maps to use, which are new ones if the current ones are `full`.
  std::shared_ptr<Maps> CurrentMaps(const Maps* full = nullptr);
  void EndBatch(int64_t reads, Time began);
  bool is_hurried();

  Mutex mutex_;
  std::shared_ptr<Maps> maps_ ABSL_GUARDED_BY(mutex_);
  // When `maps_` was made, and how many reads it has served.
  Time made_ ABSL_GUARDED_BY(mutex_);
  int64_t reads_ ABSL_GUARDED_BY(mutex_) = 0;
  // The time that reads have lately taken beyond a quarter of all time, as of `counted_`.
  Duration excess_ ABSL_GUARDED_BY(mutex_){};
  Time counted_ ABSL_GUARDED_BY(mutex_) = std::chrono::steady_clock::now();
};

}  // namespace convoy
