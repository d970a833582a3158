#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "convoy/core/logger.h"
#include "core/internal/descriptor.h"
#include "launch/mpi_noise.h"

namespace convoy {

// Where the output of a launched job goes: all of it to a file for each rank, the chief's to the
// terminal too, and the launcher's own messages to both. A rank's output keeps its control
// characters, which draw its colors and progress bars, but not the control channel's key.
// Not thread-safe.
class JobOutput final : public Logger {
 public:
  enum class Shown : uint8_t { kNone, kChief, kChiefOnStderr, kAll };

  // With an empty `folder` no files are written.
  JobOutput(std::filesystem::path folder, Shown shown);
  JobOutput(const JobOutput&) = delete;
  JobOutput& operator=(const JobOutput&) = delete;
  ~JobOutput() override;

  void Write(Level level, absl::string_view message) override;

  void BeginAttempt(int attempt);
  // `stream` is STDOUT_FILENO or STDERR_FILENO.
  void Add(int rank, int stream, absl::string_view bytes);
  // A reader that is slow or paused must not hold up the launcher, so output waits in memory. This
  // passes on what the terminal takes without blocking. Call it often.
  void ShowWhatFits();
  void AddMpirunOutput(absl::string_view text);
  // Writes the lines that were left unfinished.
  void EndAttempt();

  // The rank's last few lines on `stream` in this attempt.
  std::deque<std::string> LastLines(int rank, int stream);
  // Empty without a folder.
  std::filesystem::path LogOf(int rank) const;

  // Of the terminal on standard error; 0 if there is none.
  static int TerminalColumns();

 private:
  struct Stream {
    std::string unfinished;
    std::deque<std::string> last_lines;
  };
  struct Rank {
    Descriptor log;
    std::map<int, Stream> streams;
  };

  void AddLine(int rank, int stream, absl::string_view printed);
  void Show(int stream, absl::string_view text);
  void AppendToLog(const char* name, absl::string_view text);

  const std::filesystem::path folder_;
  Descriptor open_folder_;  // Logs are made through it, and never in a folder that takes its path.
  const Shown shown_;
  const std::shared_ptr<Logger> terminal_;
  int attempt_ = 0;
  std::map<int, Rank> ranks_;
  MpiNoiseFilter chiefs_errors_;
  std::map<int, std::string> unshown_;  // By stream.
};

}  // namespace convoy
