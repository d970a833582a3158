// Reads the regular files of a tar archive, with libarchive.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "input/webdataset/tar_bytes.h"

struct archive;

namespace convoy {

// Reads an archive from front to back. It is stricter than tar itself, for which an archive may
// simply stop after any file, and anything may follow the end marker. Both would lose samples
// without a word.
//
// Damage makes a call return DataLoss and sets is_damaged(). After any error the reader is of no
// further use.
class TarReader {
 public:
  // The size of a header. Every header begins at a multiple of it.
  static constexpr int64_t kBlockBytes = 512;

  struct Header {
    std::string name;
    int64_t size = 0;
  };

  // Reads the archive from where `bytes` stand, which must be at a header or at the end marker.
  explicit TarReader(std::unique_ptr<TarBytes> bytes);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;
  ~TarReader();

  // Returns the header of the next regular file, or nothing at the end of an intact archive. It
  // passes over folders and links, and over the previous file's content if that was not read.
  absl::StatusOr<std::optional<Header>> NextFile();
  // Reads the file whose header NextFile has just returned. `content` must have its size.
  absl::Status ReadContent(std::span<char> content);

  // Where the latest header, or the end marker, begins in the archive. A new reader can start
  // there.
  int64_t offset() const { return offset_; }
  // Whether the error was damage in the archive, as opposed to a failure to get its bytes. Every
  // reader of the archive meets damage at the same place.
  bool is_damaged() const { return is_damaged_; }

 private:
  absl::Status Start();
  int64_t position() const;
  absl::Status CheckEnd();
  // Explains why a call of libarchive has failed. `relation` is "in" or "after", and says where
  // it was reading with respect to the latest file.
  absl::Status Explain(absl::string_view relation);
  absl::Status DamagedAt(int64_t offset, absl::string_view how, absl::string_view detail);
  absl::Status Damaged(absl::string_view fault);

  const std::unique_ptr<TarBytes> bytes_;
  const int64_t start_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  absl::string_view block_;  // The block that libarchive is reading.
  absl::Status read_error_;
  bool has_run_out_ = false;
  int64_t offset_;
  Header latest_;
  bool is_damaged_ = false;
};

}  // namespace convoy
