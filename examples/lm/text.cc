#include "examples/lm/text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace lm {
namespace {

namespace fs = std::filesystem;

// Smaller files are copied: a folder may hold more of them than a process may have mappings.
constexpr size_t kSmallestMapping = 16 << 10;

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
  Append(bytes, nullptr);
}

absl::StatusOr<Text> Text::Open(const fs::path& path, const fs::path& except) {
  std::vector<fs::path> files;
  std::error_code ignored;  // Opening it as a file then says what is wrong.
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
    const std::string_view part =
        piece->bytes.substr(piece->bytes.size() - (piece->end - offset), out.size());
    std::ranges::copy(part, out.begin());
    out = out.subspan(part.size());
    offset = piece->end;
  }
}

void Text::Append(std::string_view bytes, std::shared_ptr<const void> owner) {
  if (bytes.empty()) return;
  pieces_.push_back({.owner = std::move(owner), .bytes = bytes, .end = size() + std::ssize(bytes)});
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
  const auto size = static_cast<size_t>(facts.st_size);
  if (size == 0) return absl::OkStatus();

  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (address == MAP_FAILED) {
    if (errno != ENOMEM) return CannotRead(path, LastError());
    return absl::InvalidArgumentError(absl::StrCat(
        "Cannot map ", path.string(), " after ", pieces_.size(),
        " other files. Join them into fewer, or raise vm.max_map_count or ulimit -v."));
  }
  std::shared_ptr<void> mapping(address, [size](void* start) { munmap(start, size); });
  const std::string_view bytes(static_cast<const char*>(address), size);
  if (size < kSmallestMapping) {
    const auto copy = std::make_shared<const std::string>(bytes);
    Append(*copy, copy);
  } else {
    madvise(address, size, MADV_RANDOM);  // Reading ahead would fetch far more than a window.
    Append(bytes, std::move(mapping));
  }
  return absl::OkStatus();
}

}  // namespace lm
