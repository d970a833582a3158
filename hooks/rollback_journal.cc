#include "hooks/rollback_journal.h"

#include <algorithm>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/macros.h"
#include "hooks/output.h"
#include "session_manager/agreement.h"
#include "session_manager/job_runtime.h"

namespace convoy {
namespace {

constexpr uint64_t kMostBytes = 16 << 20;

absl::StatusOr<std::string> ReadIfThere(FileSystem& files, const std::filesystem::path& path) {
  const auto file = files.OpenForReading(path);
  if (absl::IsNotFound(file.status())) return "";
  CONVOY_RETURN_IF_ERROR(file.status());
  if ((*file)->size() > kMostBytes) {
    return absl::DataLossError(absl::StrCat(path.string(), " is over 16 MiB. Move it away."));
  }
  std::string text((*file)->size(), '\0');
  CONVOY_RETURN_IF_ERROR((*file)->ReadAt(0, std::as_writable_bytes(std::span(text))));
  return text;
}

}  // namespace

absl::Status RollbackJournal::Load(Job& job) {
  if (path_.empty()) return absl::OkStatus();
  if (job.is_chief()) {
    CONVOY_ASSIGN_OR_RETURN(text_, ReadIfThere(job.runtime()->file_system(), path_));
  }
  CONVOY_ASSIGN_OR_RETURN(text_, job.communicator().BroadcastString(text_));
  if (!text_.empty() && text_.back() != '\n') text_ += '\n';
  steps_.clear();
  for (const absl::string_view line : absl::StrSplit(text_, '\n', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(line.substr(0, line.find(' ')), &steps_.emplace_back())) {
      return absl::DataLossError(absl::StrCat("Entry ", steps_.size(), " of ", path_.string(),
                                              " does not begin with a step. Mend or remove it."));
    }
  }
  return absl::OkStatus();
}

absl::Status RollbackJournal::Add(Job& job, int64_t step, const std::string& cause) {
  steps_.push_back(step);
  absl::StrAppend(&text_, step, " ", absl::StrReplaceAll(cause, {{"\n", " "}}), "\n");
  const bool writes = job.is_chief() && !path_.empty();
  return Agreement(job.communicator())
      .Agree("recording a rollback",
             writes ? ReplaceFile(job.runtime()->file_system(), path_, text_) : absl::OkStatus());
}

void RollbackJournal::StepBegins(Step& step) {
  step.SkipBatches(std::ranges::count(steps_, step.number()));
}

}  // namespace convoy
