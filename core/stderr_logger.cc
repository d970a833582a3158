#include "core/internal/stderr_logger.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/internal/environment.h"
#include "core/internal/mutex.h"
#include "core/internal/printable.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_sinks.h"

namespace convoy {
namespace {

// Under mpirun, standard error is a pipe whose contents end up on mpirun's own standard error.
// Returns a path to the latter, or an empty string if the parent process is not mpirun.
std::string PathOfFinalStderr() {
  const std::string parent = absl::StrCat("/proc/", getppid());
  std::string name;
  std::ifstream(parent + "/comm") >> name;
  const bool is_mpirun =
      name == "mpirun" || name == "mpiexec" || name == "prterun" || name == "orterun";
  return is_mpirun ? parent + "/fd/2" : "";
}

// Returns a new descriptor for the terminal that shows standard error, or -1 if there is none.
int OpenTerminal() {
  if (FromEnvironment("TERM") == "dumb") return -1;
  if (isatty(STDERR_FILENO) != 0 || FromEnvironment(kColumnsVariable)) {
    return fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
  }
  const int fd = open(PathOfFinalStderr().c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0 || isatty(fd) != 0) return fd;
  close(fd);
  return -1;
}

class StderrLogger final : public Logger {
 public:
  explicit StderrLogger(int rank)
      : terminal_(rank == 0 ? OpenTerminal() : -1),
        messages_("convoy", std::make_shared<spdlog::sinks::stderr_sink_st>()),
        raw_("convoy", std::make_shared<spdlog::sinks::stderr_sink_st>()) {
    messages_.set_pattern(absl::StrCat(terminal_ >= 0 ? kEraseLine : "", "%H:%M:%S ",
                                       rank == 0 ? "" : absl::StrCat("[rank ", rank, "] "), "%v"));
    raw_.set_pattern("%v");
  }
  StderrLogger(const StderrLogger&) = delete;
  StderrLogger& operator=(const StderrLogger&) = delete;
  ~StderrLogger() override {
    if (terminal_ >= 0) close(terminal_);
  }

  void Write(Level level, absl::string_view message) override {
    const char* label = "";
    if (level == Level::kWarning) label = "warning: ";
    if (level == Level::kError) label = "error: ";
    const MutexLock lock(mutex_);
    messages_.log(spdlog::level::info, absl::StrCat(label, PrintableLines(message)));
  }

  bool ShowLiveLine(absl::string_view line) override {
    if (terminal_ < 0) return false;
    winsize size{};
    const int columns = ioctl(terminal_, TIOCGWINSZ, &size) == 0
                            ? size.ws_col
                            : IntFromEnvironment(kColumnsVariable).value_or(0);
    std::string shown = Printable(line);
    // A line that wraps cannot be redrawn.
    if (columns > 0) CutBetweenCharacters(shown, columns - 1);
    // mpirun forwards only whole lines, so a carriage return would not work. Instead, move the
    // cursor up, so that the logger's newline brings it back to the start of this line.
    const MutexLock lock(mutex_);
    raw_.log(spdlog::level::info, absl::StrCat(kEraseLine, shown, kCursorUp));
    return true;
  }

 private:
  const int terminal_;
  Mutex mutex_;
  spdlog::logger messages_ ABSL_GUARDED_BY(mutex_);
  spdlog::logger raw_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<Logger> MakeStderrLogger(int rank) { return std::make_shared<StderrLogger>(rank); }

}  // namespace convoy
