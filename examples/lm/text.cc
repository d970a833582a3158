#include "examples/lm/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "convoy/core/status.h"

namespace lm {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostCopiedBytes = 256 << 20;

int64_t TimeWritten(const struct stat& facts) {
  return (facts.st_mtim.tv_sec * 1'000'000'000) + facts.st_mtim.tv_nsec;
}

absl::Status CannotRead(const fs::path& path, const std::error_code& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("Cannot read ", path.string(), ": ", error.message(),
                   ". Give --data a text file, or a folder of them."));
}

std::error_code LastError() { return {errno, std::generic_category()}; }

absl::Status ListFiles(const fs::path& folder, const fs::path& except,
                       std::vector<fs::path>& files) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with('.')) continue;
    std::error_code ignored;  // A broken link is neither a file nor a folder.
    if (entry->is_regular_file(ignored)) {
      files.push_back(entry->path());
    } else if (entry->is_directory(ignored) && !entry->is_symlink(ignored) &&
               !fs::equivalent(entry->path(), except, ignored)) {
      if (absl::Status listed = ListFiles(entry->path(), except, files); !listed.ok())
        return listed;
    }
  }
  return error ? CannotRead(folder, error) : absl::OkStatus();
}

}  // namespace

Text::Text(std::string name, std::string_view bytes) : name_(std::move(name)) {
  Append({.size = std::ssize(bytes), .bytes = bytes});
}

absl::StatusOr<Text> Text::Open(const fs::path& path, const fs::path& except) {
  std::vector<fs::path> files;
  std::error_code ignored;  // After an error, opening the path as a file reports what is wrong.
  if (!fs::is_directory(path, ignored)) {
    files.push_back(path);
  } else if (fs::equivalent(path, except, ignored)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " is both the text and the run directory. Give another --run-dir."));
  } else if (absl::Status listed = ListFiles(path, except, files); !listed.ok()) {
    return listed;
  }
  std::ranges::sort(files);

  Text text(path.string(), "");
  for (const fs::path& file : files) {
    if (absl::Status appended = text.AppendFile(file); !appended.ok()) return appended;
  }
  return text;
}

void Text::Read(int64_t offset, std::span<uint8_t> out) const {
  for (auto piece = std::ranges::upper_bound(pieces_, offset, {}, &Piece::end); !out.empty();
       ++piece) {
    const int64_t first = piece->size - (piece->end - offset);
    const std::span part = out.first(std::min<size_t>(out.size(), piece->size - first));
    if (piece->bytes.empty()) {
      convoy::ThrowIfFailed(ReadFile(*piece, first, std::as_writable_bytes(part)));
    } else {
      std::ranges::copy(piece->bytes.substr(first, part.size()), part.begin());
    }
    out = out.subspan(part.size());
    offset = piece->end;
  }
}

convoy::Fingerprint Text::fingerprint() const {
  constexpr int64_t kBlocks = 256;
  std::vector<uint8_t> block(std::min<int64_t>((size() + kBlocks - 1) / kBlocks, 256 << 10));
  convoy::Fingerprint fingerprint;
  for (int64_t i = 0; i < kBlocks; ++i) {
    Read((size() - std::ssize(block)) * i / (kBlocks - 1), block);
    fingerprint.Add(std::as_bytes(std::span(block)));
  }
  return fingerprint;
}

// Opens the file for each read, since a folder may hold more files than a process may keep open.
absl::Status Text::ReadFile(const Piece& piece, int64_t offset, std::span<std::byte> out) {
  const int file = open(piece.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return CannotRead(piece.path, LastError());
  const absl::Cleanup close_file = [file] { close(file); };
  while (!out.empty()) {
    const ssize_t count = pread(file, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return CannotRead(piece.path, LastError());
    if (count == 0) break;
    out = out.subspan(count);
    offset += count;
  }
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return CannotRead(piece.path, LastError());
  if (out.empty() && facts.st_size == piece.size && TimeWritten(facts) == piece.written) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat(
      piece.path.string(), " has changed during the run. Start the job again to go on with it."));
}

void Text::Append(Piece piece) {
  if (piece.size == 0) return;
  piece.end = size() + piece.size;
  pieces_.push_back(std::move(piece));
}

absl::Status Text::AppendFile(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return CannotRead(path, LastError());
  const absl::Cleanup close_file = [file] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return CannotRead(path, LastError());
  if (!S_ISREG(facts.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), " is a pipe or a device, which cannot be read twice. Save it to a file."));
  }
  Piece piece{.size = facts.st_size, .path = path, .written = TimeWritten(facts)};
  if (piece.size <= kMostCopiedBytes - copied_bytes_) {
    const auto copy = std::make_shared<std::string>(piece.size, '\0');
    if (absl::Status read = ReadFile(piece, 0, std::as_writable_bytes(std::span(*copy)));
        !read.ok()) {
      return read;
    }
    copied_bytes_ += piece.size;
    piece = {.size = piece.size, .bytes = *copy, .owner = copy};
  }
  Append(std::move(piece));
  return absl::OkStatus();
}

}  // namespace lm
