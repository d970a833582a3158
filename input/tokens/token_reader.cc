#include "input/tokens/token_reader.h"

#include <sys/mman.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/internal/macros.h"
#include "core/internal/posix.h"
#include "input/tokens/bus_errors.h"
#include "input/tokens/token_headers.h"

namespace convoy {
namespace {

// The burst of reads that fills a pipeline's queues stays below this.
constexpr std::chrono::nanoseconds kExcessOfAHurry = std::chrono::milliseconds(50);

// Unmaps the pages that reading the bytes from `begin` to `end` of a map may have brought in. They
// stay in the page cache, and a thread that still needs one maps it again.
void GiveBackPages(const std::byte* map, int64_t size, int64_t begin, int64_t end) {
  constexpr int64_t kReach = 2 << 20;
  begin = std::max<int64_t>((begin / kReach) - 1, 0) * kReach;
  end = std::min(end + kReach, size);
  madvise(const_cast<std::byte*>(map) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace

// Some files' maps, which end together. Thread-safe.
class TokenReader::Maps {
 public:
  Maps() = default;
  Maps(const Maps&) = delete;
  Maps& operator=(const Maps&) = delete;
  ~Maps() {
    for (const auto& [file, address] : addresses_) munmap(address, file->bytes());
  }

  // Returns the file's first byte, or null if there is no room for another map.
  absl::StatusOr<const std::byte*> Find(const TokenFile& file) {
    constexpr size_t kMostMaps = 4096;  // Linux allows a process 65,530 by default.
    const MutexLock lock(mutex_);
    if (const auto found = addresses_.find(&file); found != addresses_.end()) return found->second;
    if (addresses_.size() == kMostMaps) return nullptr;
    CONVOY_ASSIGN_OR_RETURN(const ProbedFile opened, ProbedFile::Open(file.path()));
    CONVOY_RETURN_IF_ERROR(file.CheckUnchanged(opened.facts));
    void* address = mmap(nullptr, file.bytes(), PROT_READ, MAP_SHARED, opened.descriptor.get(), 0);
    if (address == MAP_FAILED) return SystemError("map", file.path());
    madvise(address, file.bytes(), MADV_RANDOM);  // The disk then reads only a window's own pages.
    return addresses_[&file] = static_cast<std::byte*>(address);
  }

 private:
  Mutex mutex_;
  std::unordered_map<const TokenFile*, std::byte*> addresses_ ABSL_GUARDED_BY(mutex_);
};

TokenReader::TokenReader() { InstallBusErrorHandler(); }

std::shared_ptr<TokenReader::Maps> TokenReader::CurrentMaps(const Maps* full) {
  const MutexLock lock(mutex_);
  if (!maps_ || maps_.get() == full) {
    maps_ = std::make_shared<Maps>();
    made_ = std::chrono::steady_clock::now();
    reads_ = 0;
  }
  return maps_;
}

bool TokenReader::is_hurried() {
  const MutexLock lock(mutex_);
  return excess_ > kExcessOfAHurry;
}

void TokenReader::EndBatch(int64_t reads, Time began) {
  const MutexLock lock(mutex_);
  const Time now = std::chrono::steady_clock::now();
  const Duration passed = now - std::exchange(counted_, now);
  excess_ = std::clamp(excess_ + (now - began) - (passed / 4), Duration(), 2 * kExcessOfAHurry);
  reads_ += reads;
  const bool is_due =
      excess_ > kExcessOfAHurry ? now - made_ > std::chrono::seconds(2) : reads_ >= 256;
  if (is_due) maps_.reset();
}

TokenReader::Batch::Batch(TokenReader& reader)
    : reader_(reader), is_hurried_(reader.is_hurried()), maps_(reader.CurrentMaps()) {}

TokenReader::Batch::~Batch() { reader_.EndBatch(reads_, began_); }

void TokenReader::Batch::Expect(const TokenFile& file, int64_t first, int64_t count) const {
  if (!is_hurried_ || &file != file_) return;
  // Once it has seen the start of a window, the processor fetches the rest by itself.
  const int64_t begin = file.layout().begin + (first * file.layout().width);
  const int64_t end = std::min({begin + (count * file.layout().width), begin + 512, file.bytes()});
  for (int64_t at = begin; at < end; at += 64)
    __builtin_prefetch(mapped_ + at, /*rw=*/0, /*locality=*/2);
}

absl::Status TokenReader::Batch::Read(const TokenFile& file, int64_t first,
                                      std::span<int64_t> out) {
  while (file_ != &file) {
    CONVOY_ASSIGN_OR_RETURN(mapped_, maps_->Find(file));
    file_ = mapped_ != nullptr ? &file : nullptr;
    if (file_ == nullptr) maps_ = reader_.CurrentMaps(/*full=*/maps_.get());
  }
  ++reads_;
  const int64_t offset = file.layout().begin + (first * file.layout().width);
  bool is_valid = false;
  if (SurviveBusError([&] { is_valid = file.Widen(mapped_ + offset, out); })) {
    if (!is_hurried_) {
      GiveBackPages(mapped_, file.bytes(), offset,
                    offset + (std::ssize(out) * file.layout().width));
    }
    return is_valid ? absl::OkStatus() : file.BadToken(first, out);
  }
  CONVOY_ASSIGN_OR_RETURN(const ProbedFile now, ProbedFile::Open(file.path()));
  CONVOY_RETURN_IF_ERROR(file.CheckUnchanged(now.facts));
  return absl::InternalError(absl::StrFormat(
      "Cannot read %s at offset %d. Check its disk or file server.", file.path(), offset));
}

}  // namespace convoy
