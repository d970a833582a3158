#include "train/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/internal/posix.h"

namespace convoy::train {

absl::StatusOr<std::unique_ptr<MappedFile>> MappedFile::Open(const std::filesystem::path& path) {
  std::unique_ptr<MappedFile> file(new MappedFile);
  file->path_ = path;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  file->descriptor_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const int fd = file->descriptor_.get();
  if (fd < 0 || fstat(fd, &file->opened_) != 0) return SystemError("open", path);
  if (!S_ISREG(file->opened_.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " is not a regular file. Name a safetensors file."));
  }
  const auto size = static_cast<size_t>(file->opened_.st_size);
  if (size == 0) return file;  // mmap refuses an empty range.
  void* memory = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) return SystemError("map", path);
  file->bytes_ = {static_cast<std::byte*>(memory), size};
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

absl::Status MappedFile::CheckUnchanged() const {
  struct stat now = {};
  if (fstat(descriptor_.get(), &now) != 0) return SystemError("read", path_);
  if (now.st_size == opened_.st_size && now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
      now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      path_.string(), " was changed during the training. Run the command again to resume."));
}

absl::Status MappedFile::ReadAt(uint64_t offset, std::span<std::byte> out) const {
  if (offset > size() || out.size() > size() - offset) {
    return absl::DataLossError(absl::StrCat(path_.string(), " ends early, at byte ", size(), "."));
  }
  std::ranges::copy(bytes_.subspan(offset, out.size()), out.begin());
  return absl::OkStatus();
}

}  // namespace convoy::train
