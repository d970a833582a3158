// What is known about one file of tokens once it has been opened.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/input/fingerprint.h"
#include "convoy/input/tokens.h"

namespace convoy {

// Where a file's tokens lie, and how they are stored. They are little-endian integers.
struct TokenLayout {
  int64_t begin = 0;  // The offset of the first token, in bytes.
  int64_t count = 0;
  int width = 2;  // In bytes.
  bool is_signed = false;
  bool is_raw = false;  // Whether no header or index states the width.
};

// It is immutable and holds no descriptor, since a corpus may have more files than a process may
// keep open.
class TokenFile {
 public:
  // Reads the header, checks about `sample_bytes` of the tokens, and adds those to `content`. A raw
  // file whose width neither the options nor its content tell has `likely_width`.
  static absl::StatusOr<TokenFile> Open(const std::string& path, const TokenOptions& options,
                                        int likely_width, int64_t sample_bytes,
                                        Fingerprint& content);

  const std::string& path() const { return path_; }
  const TokenLayout& layout() const { return layout_; }
  int64_t bytes() const { return opened_.st_size; }

  // Widens the tokens at `stored` into `out`, and returns whether all are in the vocabulary.
  bool Widen(const std::byte* stored, std::span<int64_t> out) const;
  // Returns the error for `tokens`, which Widen has refused. They begin at token `first`.
  absl::Status BadToken(int64_t first, std::span<const int64_t> tokens) const;

  // Fails unless `now` describes the file as it was when it was opened.
  absl::Status CheckUnchanged(const struct stat& now) const;

 private:
  TokenFile() = default;

  std::string path_;
  struct stat opened_ = {};
  TokenLayout layout_;
  int64_t vocabulary_ = 0;
};

}  // namespace convoy
