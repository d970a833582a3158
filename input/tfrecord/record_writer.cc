#include <zlib.h>

#include <new>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/input/records.h"
#include "core/internal/failure.h"
#include "core/internal/file_system.h"
#include "core/internal/macros.h"
#include "core/internal/record_framing.h"

namespace convoy {
namespace {

using Path = std::filesystem::path;

constexpr size_t kChunkBytes = 256 << 10;

}  // namespace

class RecordWriter::Output {
 public:
  Output(Path path, Compression compression)
      : path_(std::move(path)), compresses_(compression != Compression::kNone) {
    constexpr int kGzipHeader = 16;
    constexpr int kDefaultMemoryLevel = 8;
    const int format = MAX_WBITS + (compression == Compression::kGzip ? kGzipHeader : 0);
    if (compresses_ && deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, format,
                                    kDefaultMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() {
    if (compresses_) deflateEnd(&stream_);
  }

  // Runs `work` unless an earlier call has failed. The first error is kept and returned from then
  // on.
  template <typename Work>
  absl::Status Try(const Work& work) {
    if (error_) return error_->ToStatus();
    const absl::Status status = work();
    if (status.ok()) return absl::OkStatus();
    error_ = Failure::From(Prefix(absl::StrCat("Writing ", path_.string(), ": "), status));
    return error_->ToStatus();
  }

  absl::Status Open() {
    // The final rename would replace a link to a folder, a device or a pipe with a regular file.
    if (std::error_code error; exists(path_, error) && !is_regular_file(path_, error)) {
      return absl::FailedPreconditionError("It exists, and is no regular file. Use another name.");
    }
    CONVOY_ASSIGN_OR_RETURN(file_, files_->CreatePending(path_));
    return absl::OkStatus();
  }

  absl::Status Write(absl::string_view bytes) {
    if (!file_) return absl::FailedPreconditionError("The writer is closed.");
    if (bytes.size() > kMaxRecordBytes) {
      return absl::InvalidArgumentError(absl::StrCat("A record of ", bytes.size(),
                                                     " bytes is over the limit of ",
                                                     kMaxRecordBytes, ". Write smaller records."));
    }
    AppendRecord(pending_, bytes);
    return pending_.size() < kChunkBytes ? absl::OkStatus() : Flush(Z_NO_FLUSH);
  }

  absl::Status Close() {
    if (!file_) return absl::OkStatus();
    CONVOY_RETURN_IF_ERROR(Flush(Z_FINISH));
    CONVOY_RETURN_IF_ERROR(file_->Publish());
    file_.reset();
    return files_->SyncDirectory(path_.parent_path() / ".");
  }

 private:
  absl::Status Flush(int mode) {
    absl::Status status =
        compresses_ ? Compress(mode) : file_->Append(std::as_bytes(std::span(pending_)));
    pending_.clear();
    return status;
  }

  absl::Status Compress(int mode) {
    std::vector<std::byte> packed(kChunkBytes);
    stream_.next_in = reinterpret_cast<Bytef*>(pending_.data());
    stream_.avail_in = static_cast<uInt>(pending_.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(packed.data());
      stream_.avail_out = kChunkBytes;
      deflate(&stream_, mode);  // It cannot fail on a stream that is initialized.
      CONVOY_RETURN_IF_ERROR(
          file_->Append(std::span(packed).first(kChunkBytes - stream_.avail_out)));
    } while (stream_.avail_out == 0);
    return absl::OkStatus();
  }

  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
  const Path path_;
  const bool compresses_;
  z_stream stream_{};
  std::unique_ptr<PendingFile> file_;  // Null once the writer is closed.
  std::string pending_;
  std::optional<Failure> error_;
};

absl::StatusOr<RecordWriter> RecordWriter::Create(const Path& path, Compression compression) {
  auto output = std::make_unique<Output>(path, compression);
  CONVOY_RETURN_IF_ERROR(output->Try([&] { return output->Open(); }));
  return RecordWriter(std::move(output));
}

RecordWriter::RecordWriter(std::unique_ptr<Output> output) : output_(std::move(output)) {}
RecordWriter::RecordWriter(RecordWriter&& other) noexcept = default;
RecordWriter& RecordWriter::operator=(RecordWriter&& other) noexcept = default;
RecordWriter::~RecordWriter() = default;

absl::Status RecordWriter::Write(absl::string_view bytes) {
  return output_->Try([&] { return output_->Write(bytes); });
}

absl::Status RecordWriter::Close() {
  return output_->Try([&] { return output_->Close(); });
}

}  // namespace convoy
