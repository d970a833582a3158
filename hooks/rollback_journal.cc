#include "hooks/rollback_journal.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "collectives/internal/agreement.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

constexpr const char* kJournalName = "rollbacks.txt";
constexpr uint64_t kMostBytes = 16 << 20;
constexpr int64_t kGrowth = 4;

std::optional<RollbackJournal::Steps> ParseSteps(absl::string_view word) {
  const size_t dash = word.find('-');
  RollbackJournal::Steps steps;
  const bool is_valid =
      absl::SimpleAtoi(word.substr(0, dash), &steps.first) &&
      absl::SimpleAtoi(word.substr(dash == absl::string_view::npos ? 0 : dash + 1), &steps.last) &&
      steps.first >= 1 && steps.first <= steps.last;
  return is_valid ? std::optional(steps) : std::nullopt;
}

absl::StatusOr<std::string> ReadIfThere(FileSystem& files, const std::filesystem::path& path) {
  const auto file = files.OpenForReading(path);
  if (absl::IsNotFound(file.status())) return "";
  CONVOY_RETURN_IF_ERROR(file.status());
  if ((*file)->size() > kMostBytes) {
    return absl::DataLossError(absl::StrCat(path.string(), " is over 16 MiB. Move it away."));
  }
  return ReadUpTo(**file, kMostBytes);
}

absl::StatusOr<std::vector<RollbackJournal::Steps>> ParseJournal(
    absl::string_view text, const std::filesystem::path& path) {
  std::vector<RollbackJournal::Steps> entries;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const auto steps = ParseSteps(line.substr(0, line.find(' ')));
    if (!steps) {
      return absl::DataLossError(absl::StrCat("Entry ", entries.size() + 1, " of ", path.string(),
                                              " does not begin with a step. Mend or remove it."));
    }
    entries.push_back(*steps);
  }
  return entries;
}

}  // namespace

absl::StatusOr<std::vector<RollbackJournal::Steps>> ReadRollbacks(
    FileSystem& files, const std::filesystem::path& run_dir) {
  const std::filesystem::path path = run_dir / kJournalName;
  CONVOY_ASSIGN_OR_RETURN(const std::string text, ReadIfThere(files, path));
  return ParseJournal(text, path);
}

absl::Status RollbackJournal::Load(Job& job, const std::filesystem::path& run_dir) {
  path_ = run_dir / kJournalName;
  if (job.is_chief()) {
    CONVOY_ASSIGN_OR_RETURN(text_, ReadIfThere(job.services().file_system(), path_));
  }
  CONVOY_ASSIGN_OR_RETURN(text_, job.communicator().BroadcastString(text_));
  if (!text_.empty() && text_.back() != '\n') text_ += '\n';
  entries_.clear();
  skips_.clear();
  CONVOY_ASSIGN_OR_RETURN(const std::vector<Steps> entries, ParseJournal(text_, path_));
  for (const Steps& steps : entries) Apply(steps);
  return absl::OkStatus();
}

absl::Status RollbackJournal::Add(Job& job, Steps steps, const std::string& cause) {
  Apply(steps);
  if (steps.count() > 1) absl::StrAppend(&text_, steps.first, "-");
  absl::StrAppend(&text_, steps.last, " ", absl::StrReplaceAll(cause, {{"\n", " "}}), "\n");
  const bool writes = job.is_chief() && !path_.empty();
  return Agreement(job.communicator())
      .Agree("recording a rollback",
             writes ? ReplaceFile(job.services().file_system(), path_, text_) : absl::OkStatus());
}

// A fault that is already in the weights shows again at about the same step, whatever the batch. In
// that case the range grows, to reach further back.
RollbackJournal::Steps RollbackJournal::Suspects(int64_t bad_step, int64_t count) const {
  if (!entries_.empty()) {
    const Steps& previous = entries_.back();
    if (bad_step >= previous.last && bad_step - previous.last < previous.count()) {
      count = kGrowth * previous.count();
    }
  }
  return {.first = std::max<int64_t>(1, bad_step - count + 1), .last = bad_step};
}

// Batches that earlier rollbacks skipped stay skipped, although they now come up at an earlier
// step.
void RollbackJournal::Apply(Steps steps) {
  entries_.push_back(steps);
  std::map<int64_t, int64_t> skips = {{steps.first, steps.count()}};
  for (const auto& [step, batches] : skips_) {
    skips[step < steps.first ? step : std::max(steps.first, step - steps.count())] += batches;
  }
  skips_ = std::move(skips);
}

void RollbackJournal::StepBegins(Step& step) {
  if (const auto skip = skips_.find(step.number()); skip != skips_.end()) {
    step.record().batches_to_skip += skip->second;
  }
}

}  // namespace convoy
