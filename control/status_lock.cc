#include "control/internal/status_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <random>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/internal/posix.h"

namespace convoy {
namespace {

// The id line and the reserve together fill one disk block of 4096 bytes.
constexpr size_t kIdLineBytes = 64;

// Checks of the lock are retried, because a reader holds it briefly, and a new holder needs a
// moment to write its id.
constexpr int kLockTries = 30;
constexpr absl::Duration kLockPause = absl::Milliseconds(10);

std::string AsPaddedLine(std::string text, size_t size) {
  text.resize(size - 1, ' ');
  return text + '\n';
}

bool WriteAllAt(int fd, absl::string_view text, off_t offset) {
  while (!text.empty()) {
    const ssize_t count = pwrite(fd, text.data(), text.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    text.remove_prefix(count);
    offset += count;
  }
  return true;
}

std::string ReadTextAt(int fd, size_t size, off_t offset) {
  std::string text(size, '\0');
  text.resize(std::max<ssize_t>(0, pread(fd, text.data(), size, offset)));
  absl::StripAsciiWhitespace(&text);
  return text;
}

}  // namespace

StatusLock::Contents StatusLock::Read(const std::filesystem::path& run_dir) {
  const Descriptor file(
      open((run_dir / kStatusLockName).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) return {};
  return {.held = flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK,
          .job_id = ReadTextAt(file.get(), kIdLineBytes, 0),
          .reserve = ReadTextAt(file.get(), kReserveBytes, kIdLineBytes)};
}

absl::StatusOr<StatusLock> StatusLock::Acquire(const std::filesystem::path& run_dir,
                                               absl::string_view job_id) {
  const auto unusable = [&](absl::string_view why) {
    return absl::FailedPreconditionError(
        absl::StrCat("Cannot use the run directory ", run_dir.string(), ": ", why, "."));
  };
  std::error_code error;
  std::filesystem::create_directories(run_dir, error);
  if (error) return unusable(error.message());
  Descriptor file(open((run_dir / kStatusLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) return unusable(SystemReason());
  for (int tries = 1; flock(file.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (errno != EWOULDBLOCK) return unusable(SystemReason());
    if (tries == kLockTries) {
      return unusable("it is in use by another job. Stop that, or use another");
    }
    absl::SleepFor(kLockPause);
  }
  const std::string contents =
      AsPaddedLine(std::string(job_id), kIdLineBytes) +
      AsPaddedLine(ReadTextAt(file.get(), kReserveBytes, kIdLineBytes), kReserveBytes);
  // The fsync makes the id visible to other hosts on a shared file system.
  if (!WriteAllAt(file.get(), contents, 0) || fsync(file.get()) != 0) {
    return unusable(SystemReason());
  }
  return StatusLock(run_dir, std::move(file));
}

StatusLock::StatusLock(std::filesystem::path run_dir, Descriptor file)
    : run_dir_(std::move(run_dir)), file_(std::move(file)) {}

absl::Status StatusLock::CheckRunIsOurs() const {
  if (!IsGoneFrom(file_.get(), run_dir_ / kStatusLockName)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(
      "The run directory ", run_dir_.string(), ", or its ", kStatusLockName,
      ", was removed or moved while the job ran. The job ends, and leaves alone what is there now. "
      "Stop a job before you remove its directory."));
}

bool StatusLock::WriteReserve(std::string text, bool durable) {
  return WriteAllAt(file_.get(), AsPaddedLine(std::move(text), kReserveBytes), kIdLineBytes) &&
         (!durable || fsync(file_.get()) == 0);
}

std::string NewJobId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

absl::Status CheckNoOtherJobHolds(const std::filesystem::path& run_dir, absl::string_view job_id) {
  for (int tries = 0; tries < kLockTries; ++tries) {
    const StatusLock::Contents lock = StatusLock::Read(run_dir);
    if (job_id.empty() || !lock.held || lock.job_id == job_id) return absl::OkStatus();
    absl::SleepFor(kLockPause);
  }
  return absl::FailedPreconditionError(
      "It is in use by another job. Stop that job, or use another run directory.");
}

}  // namespace convoy
