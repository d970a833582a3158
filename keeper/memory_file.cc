#include "keeper/internal/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "control/internal/control_channel.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

absl::Status NoMemoryForFile(const std::string& reason = SystemReason()) {
  return absl::ResourceExhaustedError("The system refuses a file in memory: " + reason + ".");
}

// The system would answer a larger size with SIGXFSZ, which ends the process.
absl::Status CheckFileSizeLimit(uint64_t size) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur) return absl::OkStatus();
  return NoMemoryForFile("it is larger than ulimit -f allows");
}

bool LeadsToMemoryFile(const std::string& link, const std::string& name) {
  std::error_code unseen;
  return std::filesystem::read_symlink(link, unseen) == absl::StrCat("/memfd:", name, " (deleted)");
}

}  // namespace

absl::StatusOr<MemoryFile> MemoryFile::Create() {
  std::string name = "convoy-snapshot-" + RandomToken();
  Descriptor file(memfd_create(name.c_str(), MFD_CLOEXEC));
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0) return NoMemoryForFile();
  return MemoryFile(std::move(file), std::move(name));
}

// In another PID namespace the number belongs to another process, so check the name before the file
// is opened. Check it afterwards too, since the holder may have reused the descriptor in between.
std::optional<MemoryFile> MemoryFile::OpenFrom(int pid, int descriptor, const std::string& name) {
  const std::string link = absl::StrCat("/proc/", pid, "/fd/", descriptor);
  if (!LeadsToMemoryFile(link, name)) return std::nullopt;
  Descriptor file(open(link.c_str(), O_RDWR | O_CLOEXEC));
  if (!file || !LeadsToMemoryFile(absl::StrCat("/proc/self/fd/", file.get()), name)) {
    return std::nullopt;
  }
  return MemoryFile(std::move(file), name);
}

uint64_t MemoryFile::ResidentBytes() const {
  struct stat about{};
  return fstat(descriptor(), &about) == 0 ? static_cast<uint64_t>(about.st_blocks) * S_BLKSIZE : 0;
}

absl::Status MemoryFile::Resize(uint64_t size) const {
  CONVOY_RETURN_IF_ERROR(CheckFileSizeLimit(size));
  if (ftruncate(descriptor(), static_cast<off_t>(size)) != 0) return NoMemoryForFile();
  return absl::OkStatus();
}

absl::Status MemoryFile::WriteAt(uint64_t offset, std::span<const std::byte> bytes) const {
  CONVOY_RETURN_IF_ERROR(CheckFileSizeLimit(offset + bytes.size()));
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return NoMemoryForFile();
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status MemoryFile::ReadAt(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return absl::DataLossError("A file in memory cannot be read to its end");
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

}  // namespace convoy
