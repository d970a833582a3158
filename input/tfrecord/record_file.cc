#include "input/tfrecord/record_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/internal/activity.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/record_framing.h"
#include "input/tfrecord/unpacker.h"

namespace convoy {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kHeaderBytes = kLengthBytes + kChecksumBytes;
// The buffer is small, so that those of a pipeline's many open files fit in the CPU cache together.
constexpr size_t kFirstBufferBytes = 64 << 10;
constexpr const char* kIsOfAnotherKind = "it does not begin as a TFRecord file does";

template <typename Number>
Number LittleEndian(absl::string_view bytes) {
  Number number = 0;
  for (size_t i = 0; i < sizeof(Number); ++i) {
    number |= Number{static_cast<unsigned char>(bytes[i])} << (8 * i);
  }
  return number;
}

// Whether the first `size` bytes are followed by their checksum.
bool IsIntact(absl::string_view bytes, size_t size) {
  return MaskedCrc32c(bytes.substr(0, size)) == LittleEndian<uint32_t>(bytes.substr(size));
}

}  // namespace

absl::StatusOr<std::unique_ptr<RecordFile>> RecordFile::Open(const std::string& location,
                                                             const RecordOptions& options) {
  if (!IsUrl(location)) return Open({.path = location}, options, nullptr, Entrance());
  CONVOY_ASSIGN_OR_RETURN(const ObjectInfo object, StatObject(location));
  return Open({object.name(), object.size, location, object.version}, options, nullptr, Entrance());
}

absl::StatusOr<std::unique_ptr<RecordFile>> RecordFile::Open(const ListedFile& listed,
                                                             const RecordOptions& options,
                                                             const std::atomic<bool>* stop,
                                                             const Entrance& entrance) {
  std::unique_ptr<RecordFile> file(new RecordFile(listed.path, options));
  if (listed.url.empty()) {
    file->descriptor_ = Descriptor(open(listed.path.c_str(), O_RDONLY | O_CLOEXEC));
    if (const int error = errno; !file->descriptor_) {
      return absl::ErrnoToStatus(error, "Cannot open " + listed.path);
    }
  } else {
    const RemoteOptions remote{.should_stop = [stop] { return stop != nullptr && *stop; }};
    CONVOY_ASSIGN_OR_RETURN(file->remote_, ObjectReader::Open(listed.object(), remote));
  }
  CONVOY_RETURN_IF_ERROR(file->Start(entrance));
  return file;
}

RecordFile::RecordFile(std::string path, const RecordOptions& options)
    : path_(std::move(path)), options_(options), buffer_(kFirstBufferBytes, '\0') {}

RecordFile::~RecordFile() = default;

absl::Status RecordFile::Start(const Entrance& entrance) {
  const auto read_packed = [this](std::span<char> out) { return ReadFromFile(out); };
  place_ = entrance.place;
  if (entrance.unpacker) {
    unpacker_ = std::make_unique<Unpacker>(*entrance.unpacker, read_packed);
    end_ = entrance.unpacked.size();
    buffer_.replace(0, end_, entrance.unpacked);
    return Seek(unpacker_->packed_bytes_used());
  }
  if (place_.offset > 0) return Seek(place_.offset);

  CONVOY_RETURN_IF_ERROR(Buffer(kHeaderBytes));
  // The length of a plain file's first record may look like a compression format's magic number, so
  // test for a valid record header first.
  const absl::string_view head = buffered();
  if (head.size() >= kHeaderBytes && IsIntact(head, kLengthBytes)) return absl::OkStatus();
  if (Unpacker::Recognizes(head)) {
    unpacker_ = std::make_unique<Unpacker>(head, read_packed);
    end_ = 0;
    data_ended_ = false;
  } else if (absl::StartsWith(head, "version https://git-lfs")) {
    return absl::InvalidArgumentError(
        path_ + " is a Git LFS pointer, and no TFRecord file. Get the file with git lfs pull.");
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> RecordFile::ReadFromFile(std::span<char> out) {
  if (remote_) {
    CONVOY_ASSIGN_OR_RETURN(const size_t count,
                            remote_->ReadAt(remote_offset_, std::as_writable_bytes(out)));
    remote_offset_ += count;
    return count;
  }
  while (true) {
    const ssize_t count = read(descriptor_.get(), out.data(), out.size());
    if (count >= 0) {
      ActivityScope::Progress();  // Reading through a large file must not count as a hang.
      return static_cast<size_t>(count);
    }
    if (const int error = errno; error != EINTR) {
      return absl::ErrnoToStatus(error, "Cannot read " + path_);
    }
  }
}

absl::Status RecordFile::Buffer(size_t size) {
  while (end_ - begin_ < size && !data_ended_) {
    if (begin_ > 0) {
      std::memmove(buffer_.data(), &buffer_[begin_], end_ - begin_);
      end_ -= std::exchange(begin_, 0);
    }
    // Grow the buffer only as data arrives, so that a false length cannot allocate much memory.
    if (end_ == buffer_.size()) buffer_.resize(std::min(2 * end_, size + kFirstBufferBytes));
    // Read only a little past `size`, since an Entrance has to copy whatever is buffered.
    const std::span<char> room =
        std::span(buffer_).subspan(end_, std::min(buffer_.size(), size + kFirstBufferBytes) - end_);
    CONVOY_ASSIGN_OR_RETURN(const size_t count,
                            unpacker_ ? unpacker_->Read(room) : ReadFromFile(room));
    end_ += count;
    data_ended_ = count == 0;
  }
  return absl::OkStatus();
}

void RecordFile::Consume(size_t size) {
  begin_ += size;
  place_.offset += static_cast<int64_t>(size);
}

absl::StatusOr<Record> RecordFile::Next() {
  if (outcome_) return outcome_->ToStatus();
  absl::StatusOr<Record> record = FindRecord();
  if (!record.ok()) outcome_ = Failure::From(record.status());
  return record;
}

absl::StatusOr<Record> RecordFile::FindRecord() {
  const size_t most = std::min(options_.max_record_bytes, kMaxRecordBytes);
  while (true) {
    CONVOY_RETURN_IF_ERROR(Buffer(kHeaderBytes));
    if (buffered().size() < kHeaderBytes) {
      return End(buffered().empty() ? "" : "it ends inside the record's header");
    }
    const auto length = LittleEndian<uint64_t>(buffered());
    // In a damaged stretch, an oversized length is taken for garbage even if its checksum matches.
    if ((is_lost_ && length > most) || !IsIntact(buffered(), kLengthBytes)) {
      CONVOY_RETURN_IF_ERROR(NoteDamage(
          "corrupt", place_.offset == 0 ? kIsOfAnotherKind
                                        : "the record's length does not match its checksum"));
      is_lost_ = true;
      Consume(1);
      continue;
    }
    if (length > most) {
      return absl::InvalidArgumentError(absl::StrCat(
          path_, " has a record of ", length, " bytes at ", Here(), ", and the limit is ", most,
          most < kMaxRecordBytes ? ". Raise max_record_bytes." : ". Write smaller records."));
    }

    const size_t size = kHeaderBytes + length + kChecksumBytes;
    CONVOY_RETURN_IF_ERROR(Buffer(size));
    if (buffered().size() < size) {
      return End(
          absl::StrCat("it ends after ", buffered().size(), " of the record's ", size, " bytes"));
    }
    is_lost_ = false;
    const absl::string_view payload = buffered().substr(kHeaderBytes);
    if (IsIntact(payload, length)) {
      const Record record{payload.substr(0, length), path_, place_.index++, place_.offset};
      Consume(size);
      return record;
    }
    CONVOY_RETURN_IF_ERROR(NoteDamage("corrupt", "the record's data does not match its checksum"));
    Consume(size);
  }
}

// Handles the end of the data. If it ends inside a record, `cut` describes how, and is otherwise
// empty.
absl::Status RecordFile::End(absl::string_view cut) {
  if (unpacker_ && !unpacker_->corruption().empty()) {
    CONVOY_RETURN_IF_ERROR(NoteDamage("corrupt", "zlib says: " + unpacker_->corruption()));
  } else if (!cut.empty()) {
    CONVOY_RETURN_IF_ERROR(NoteDamage("truncated", cut));
  } else if (unpacker_ && unpacker_->is_truncated()) {
    CONVOY_RETURN_IF_ERROR(NoteDamage("truncated", "the compressed stream has no end"));
  }
  return EndOfInput();
}

// Counts the damage if skip_damaged is set, and otherwise returns DataLoss.
absl::Status RecordFile::NoteDamage(absl::string_view kind, absl::string_view problem) {
  if (is_lost_) return absl::OkStatus();
  std::string text = absl::StrCat(path_, " is ", kind, " at ", Here(), ": ", problem, ".");
  if (!options_.skip_damaged) {
    // Do not advise skipping if this is no TFRecord file at all: it would then read as empty.
    return absl::DataLossError(
        text + (problem == kIsOfAnotherKind
                    ? " Check that it is one, plain or packed once with gzip or zlib."
                    : " Get the file again, or skip damaged records."));
  }
  damage_.Add({1, std::move(text)});
  return absl::OkStatus();
}

std::string RecordFile::Here() const {
  return absl::StrCat("offset ", place_.offset, unpacker_ ? " of its unpacked data" : "",
                      " (record ", place_.index, ")");
}

absl::Status RecordFile::Seek(int64_t offset) {
  remote_offset_ = offset;
  if (remote_ || lseek(descriptor_.get(), offset, SEEK_SET) >= 0) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, "Cannot seek in " + path_);
}

RecordFile::Entrance RecordFile::MakeEntrance() const {
  if (!unpacker_) return {.place = place_};
  return {place_, std::make_shared<Unpacker>(*unpacker_, nullptr), std::string(buffered())};
}

absl::Status RecordFile::MoveTo(Place place, const std::atomic<bool>& stop) {
  if (!unpacker_) {
    CONVOY_RETURN_IF_ERROR(Seek(place.offset));
    begin_ = end_ = 0;
    data_ended_ = false;
  }
  while (unpacker_ && place_.offset < place.offset) {
    if (stop) return absl::CancelledError();
    CONVOY_RETURN_IF_ERROR(Buffer(1));
    if (buffered().empty()) {
      return absl::DataLossError(absl::StrCat(path_, " ends at ", Here(), ", although it was read ",
                                              "up to ", place.offset, ". Get the file again."));
    }
    Consume(std::min<size_t>(buffered().size(), place.offset - place_.offset));
  }
  place_ = place;
  return absl::OkStatus();
}

bool RecordFile::IsShorterThan(uint64_t size) const {
  struct stat facts = {};
  return descriptor_ && fstat(descriptor_.get(), &facts) == 0 && std::cmp_less(facts.st_size, size);
}

void RecordFile::ReleaseLargeBuffer() {
  constexpr size_t kLargestKeptBuffer = 4 << 20;
  if (buffer_.size() <= kLargestKeptBuffer) return;
  std::string rest(buffered());
  begin_ = 0;
  end_ = rest.size();
  rest.resize(std::max(end_, kFirstBufferBytes));
  buffer_.swap(rest);
}

}  // namespace convoy
