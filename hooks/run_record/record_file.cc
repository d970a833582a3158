#include "hooks/run_record/record_file.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

using RecordJson = nlohmann::ordered_json;

// The file keeps the first start and the latest ones, up to this many in all.
constexpr size_t kMostRecordedStarts = 100;
constexpr uint64_t kMostRecordBytes = 256 << 20;
constexpr size_t kRunIdDigits = 32;

std::string NewRunId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

// The id becomes part of paths and of queries, so nothing but its own form is accepted.
bool IsARecord(const RecordJson& file) {
  if (!file.is_object() || !file.contains("id") || !file.contains("starts")) return false;
  const auto* id = file["id"].get_ptr<const std::string*>();
  const RecordJson& starts = file["starts"];
  return id != nullptr && id->size() == kRunIdDigits &&
         std::ranges::all_of(*id, absl::ascii_isxdigit) && starts.is_array() && !starts.empty() &&
         starts.back().contains("job");
}

RecordJson StartAsJson(const RunRecord& record, const std::string& job_id) {
  RecordJson hosts = RecordJson::array();
  for (const auto& [name, ranks] : record.hosts)
    hosts.push_back({{"name", name}, {"ranks", ranks}});
  return {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", record.time, absl::UTCTimeZone())},
          {"job", job_id},
          {"resumed_from", record.resumed_from ? RecordJson(*record.resumed_from) : RecordJson()},
          {"command", record.command},
          {"working_directory", record.working_directory.string()},
          {"options", record.options},
          {"versions", record.versions},
          {"hosts", hosts}};
}

void WarnOfNoRecord(Job& job, const absl::Status& error) {
  job.log().Warning(absl::StrCat("This start of the run is not recorded. ",
                                 absl::StripSuffix(error.message(), "."), "."));
}

// Returns null if the file is missing.
absl::StatusOr<RecordJson> ReadRecord(const std::filesystem::path& path) {
  const auto opened = MakePosixFileSystem()->OpenForReading(path);
  if (absl::IsNotFound(opened.status())) return RecordJson();
  CONVOY_RETURN_IF_ERROR(opened.status());
  CONVOY_ASSIGN_OR_RETURN(const std::string text, ReadUpTo(**opened, kMostRecordBytes));
  auto file = RecordJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (IsARecord(file)) return file;
  return absl::FailedPreconditionError(
      absl::StrCat(path.string(), " is not a record that convoy wrote. Move it away."));
}

absl::Status WriteRecord(const std::filesystem::path& path, const RunRecord& record,
                         const std::string& job_id, RecordJson starts) {
  starts.push_back(StartAsJson(record, job_id));
  while (starts.size() > kMostRecordedStarts) starts.erase(1);
  const RecordJson file = {{"id", record.id}, {"starts", starts}};
  return ReplaceFile(*MakePosixFileSystem(), path,
                     file.dump(2, ' ', false, RecordJson::error_handler_t::replace) + "\n");
}

}  // namespace

RunRecordFile::RunRecordFile(Job& job, RunRecord& record, bool continues)
    : job_(job), record_(record), job_id_(job.services().vitals().settings().job_id) {
  if (const absl::Status opened = Open(continues); !opened.ok()) WarnOfNoRecord(job_, opened);
}

void RunRecordFile::AddStart() {
  if (!std::exchange(is_due_, false)) return;
  if (const absl::Status added = Append(); !added.ok()) WarnOfNoRecord(job_, added);
}

absl::Status RunRecordFile::Open(bool continues) {
  CONVOY_ASSIGN_OR_RETURN(const RecordJson file, ReadRecord(path()));
  if (!file.is_null() &&
      (continues || (!job_id_.empty() && file["starts"].back()["job"] == job_id_))) {
    record_.id = file["id"].get<std::string>();
    is_due_ = true;
    return absl::OkStatus();
  }
  record_.id = NewRunId();
  return WriteRecord(path(), record_, job_id_, RecordJson::array());
}

absl::Status RunRecordFile::Append() const {
  CONVOY_ASSIGN_OR_RETURN(const RecordJson file, ReadRecord(path()));
  // The run directory may have been removed since, and its path may be another run's by now.
  if (file.is_null() || file["id"] != record_.id) return absl::OkStatus();
  return WriteRecord(path(), record_, job_id_, file["starts"]);
}

}  // namespace convoy
