#include "session_manager/run_status.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors.h"
#include "core/files.h"
#include "core/macros.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

using Json = nlohmann::json;
using Path = std::filesystem::path;
using RunState = RunStatus::State;

constexpr int kFormatVersion = 1;
constexpr const char* kFileName = "status.json";
constexpr const char* kDraftName = ".status.json.new";
// A chief that was stopped can wake up in the middle of a write, and replace its deputy's status.
// So the deputy also leaves its verdict here, as a status with that one failure.
constexpr const char* kDeputyFileName = ".verdict.json";
constexpr const char* kLockName = "status.lock";
constexpr std::array kStateNames = {"running", "finished", "preempted", "failed"};
constexpr std::array kKindNames = {"error", "crash", "hang", "lost-host"};

// Together these keep the file well below kLargestFile.
constexpr size_t kMostFailures = 1000;
constexpr size_t kLongestMessage = 4096;
constexpr uint64_t kLargestFile = 32 << 20;

constexpr absl::Duration kUpdateInterval = absl::Milliseconds(400);
constexpr absl::Duration kRateWindow = absl::Seconds(30);

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename T>
std::optional<T> IfNotNull(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

template <typename Enum>
Enum FromName(std::span<const char* const> names, const Json& value) {
  const auto found = std::find(names.begin(), names.end(), value.get<std::string>());
  if (found == names.end()) throw std::runtime_error("unknown word " + value.dump());
  return static_cast<Enum>(found - names.begin());
}

absl::StatusOr<RunStatus> Parse(const std::string& text, const Path& path) {
  const Json json = Json::parse(text);
  if (const int version = json.at("version"); version != kFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat(path.string(), " has format version ", version, ", and this convoy reads ",
                     kFormatVersion, ". Use the convoy that wrote it."));
  }
  const auto seconds = [&](const char* key) { return absl::Seconds(json.at(key).get<double>()); };
  RunStatus status{.state = FromName<RunState>(kStateNames, json.at("state")),
                   .attempts = json.at("attempts"),
                   .ranks = json.at("ranks"),
                   .step = json.at("step"),
                   .steps_per_second = json.at("steps_per_second"),
                   .updated = absl::UnixEpoch() + seconds("updated"),
                   .wall_time = seconds("wall_seconds"),
                   .kept_time = seconds("kept_seconds"),
                   .saved_time = seconds("saved_seconds")};
  for (const Json& failure : json.at("failures")) {
    status.failures.push_back({failure.at("attempt"),
                               {.kind = FromName<Verdict::Kind>(kKindNames, failure.at("kind")),
                                .rank = IfNotNull<int>(failure.at("rank")),
                                .host = IfNotNull<std::string>(failure.at("host")).value_or(""),
                                .step = IfNotNull<int64_t>(failure.at("step")),
                                .message = failure.at("message")}});
  }
  return status;
}

absl::StatusOr<RunStatus> ReadAsStored(const Path& path) {
  CONVOY_ASSIGN_OR_RETURN(const auto file, MakePosixFileSystem()->OpenForReading(path));
  CONVOY_ASSIGN_OR_RETURN(const std::string text, ReadUpTo(*file, kLargestFile));
  auto status = CatchExceptions([&] { return Parse(text, path); });
  if (!absl::IsUnknown(status.status())) return status;
  return absl::DataLossError(absl::StrCat(path.string(), " is damaged (", status.status().message(),
                                          "). The next launch replaces it."));
}

std::string FileText(const RunStatus& status) { return status.ToJson() + "\n"; }

// For the keeper, which writes often. Unlike ReplaceFile it can skip the syncs, and its one draft
// name keeps kills from piling up drafts.
absl::Status Store(const Path& run_dir, const RunStatus& status, bool durable) {
  const auto files = MakePosixFileSystem();
  const std::string text = FileText(status);
  const Path draft = run_dir / kDraftName;
  CONVOY_ASSIGN_OR_RETURN(const auto file, files->Create(draft));
  absl::Status written = file->Append(std::as_bytes(std::span(text)));
  if (written.ok() && durable) written = file->Sync();
  if (written.ok()) written = files->Rename(draft, run_dir / kFileName);
  if (!written.ok()) files->Remove(draft).IgnoreError();
  return written.ok() && durable ? files->SyncDirectory(run_dir) : written;
}

bool IsHeld(const Path& run_dir) {
  const Descriptor lock(open((run_dir / kLockName).c_str(), O_RDONLY | O_CLOEXEC));
  return lock && flock(lock.get(), LOCK_SH | LOCK_NB) != 0;
}

void Append(RunStatus& status, Verdict verdict) {
  verdict.message = verdict.message.substr(0, kLongestMessage);
  // The first is kept, since it is the likeliest to explain the rest.
  if (status.failures.size() >= kMostFailures) status.failures.erase(status.failures.begin() + 1);
  status.failures.push_back({status.attempts, std::move(verdict)});
  status.kept_time = status.saved_time;
  status.steps_per_second = 0;
}

void RecordDisappearance(const Path& run_dir, RunStatus& status) {
  status.state = RunState::kFailed;
  if (!status.failures.empty() && status.failures.back().attempt == status.attempts) return;
  if (const auto deputys = ReadAsStored(run_dir / kDeputyFileName);
      deputys.ok() && !deputys->failures.empty()) {
    Append(status, deputys->failures.back().verdict);
    return;
  }
  Append(status, {.kind = Verdict::Kind::kCrash,
                  .step = status.step,
                  .message = "The job's processes are gone, and left no verdict. They were killed, "
                             "or their host went down."});
}

}  // namespace

const char* NameOf(RunState state) { return kStateNames.at(static_cast<size_t>(state)); }
const char* NameOf(Verdict::Kind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

std::string RunStatus::ToJson(std::optional<std::optional<int64_t>> checkpoint_step) const {
  Json json = {{"version", kFormatVersion},
               {"state", NameOf(state)},
               {"attempts", attempts},
               {"ranks", ranks},
               {"step", step},
               {"steps_per_second", steps_per_second},
               {"updated", absl::ToDoubleSeconds(updated - absl::UnixEpoch())},
               {"wall_seconds", absl::ToDoubleSeconds(wall_time)},
               {"kept_seconds", absl::ToDoubleSeconds(kept_time)},
               {"saved_seconds", absl::ToDoubleSeconds(saved_time)},
               {"failures", Json::array()}};
  if (checkpoint_step) json["checkpoint_step"] = OrNull(*checkpoint_step);
  for (const auto& [attempt, verdict] : failures) {
    json["failures"].push_back({{"attempt", attempt},
                                {"kind", NameOf(verdict.kind)},
                                {"rank", OrNull(verdict.rank)},
                                {"host", verdict.host.empty() ? Json() : Json(verdict.host)},
                                {"step", OrNull(verdict.step)},
                                {"message", verdict.message}});
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<RunStatus> ReadRunStatus(const Path& run_dir) {
  // Before and after, since a job may end or begin in between.
  const bool was_held = IsHeld(run_dir);
  CONVOY_ASSIGN_OR_RETURN(RunStatus status, ReadAsStored(run_dir / kFileName));
  if (status.state == RunState::kRunning && !was_held && !IsHeld(run_dir))
    RecordDisappearance(run_dir, status);
  return status;
}

absl::Status CheckAttemptIsCurrent(const JobSettings& settings) {
  const Path& run_dir = settings.run_dir;
  const int attempt = settings.attempt;
  if (attempt == 0) return absl::OkStatus();
  const absl::StatusOr<RunStatus> status = ReadAsStored(run_dir / kFileName);
  if (!status.ok() || status->attempts <= attempt) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("This process is left over from attempt ",
                                                    attempt, ", and attempt ", status->attempts,
                                                    " has taken over ", run_dir.string(), "."));
}

absl::Status RecordFailureAsDeputy(const Path& run_dir, const Verdict& verdict) {
  if (std::error_code error; !std::filesystem::is_directory(run_dir, error))
    return absl::OkStatus();
  RunStatus verdict_alone{.state = RunState::kFailed};
  Append(verdict_alone, verdict);
  const auto files = MakePosixFileSystem();
  CONVOY_RETURN_IF_ERROR(ReplaceFile(*files, run_dir / kDeputyFileName, FileText(verdict_alone)));

  absl::StatusOr<RunStatus> status = ReadAsStored(run_dir / kFileName);
  if (!status.ok() || status->state != RunState::kRunning) return absl::OkStatus();
  Append(*status, verdict);
  status->state = RunState::kFailed;
  return ReplaceFile(*files, run_dir / kFileName, FileText(*status));
}

absl::StatusOr<std::unique_ptr<StatusKeeper>> StatusKeeper::Open(const Path& run_dir) {
  const auto unusable = [&](absl::string_view why) {
    return absl::FailedPreconditionError(
        absl::StrCat("Cannot use the run directory ", run_dir.string(), ": ", why, "."));
  };
  std::error_code error;
  std::filesystem::create_directories(run_dir, error);
  if (error) return unusable(error.message());
  Descriptor lock(open((run_dir / kLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock) return unusable(SystemReason());
  // A reader holds it for an instant.
  for (int tries = 1; flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (errno != EWOULDBLOCK) return unusable(SystemReason());
    if (tries == 30) return unusable("it is in use by another job. Stop that, or use another");
    absl::SleepFor(absl::Milliseconds(10));
  }
  absl::StatusOr<RunStatus> earlier = ReadAsStored(run_dir / kFileName);
  if (absl::IsFailedPrecondition(earlier.status())) return earlier.status();
  if (earlier.ok() && earlier->state == RunState::kRunning) RecordDisappearance(run_dir, *earlier);
  std::filesystem::remove(run_dir / kDeputyFileName, error);  // It is about an earlier attempt.
  return std::make_unique<StatusKeeper>(run_dir, std::move(lock), earlier.value_or(RunStatus()));
}

StatusKeeper::StatusKeeper(Path run_dir, Descriptor lock, RunStatus earlier)
    : run_dir_(std::move(run_dir)),
      lock_(std::move(lock)),
      earlier_(std::move(earlier)),
      status_(earlier_) {
  status_.updated = absl::Now();
}

absl::Status StatusKeeper::BeginAttempt(int ranks) {
  status_.state = RunState::kRunning;
  ++status_.attempts;
  status_.ranks = ranks;
  status_.steps_per_second = 0;
  saved_before_attempt_ = status_.kept_time = status_.saved_time;
  recent_steps_.clear();
  return Write(/*durable=*/true);
}

void StatusKeeper::Update(const Heartbeat& chief) {
  if (chief.step >= 0) status_.step = chief.step;
  status_.kept_time = saved_before_attempt_ + chief.step_time;
  status_.saved_time = saved_before_attempt_ + chief.saved_step_time;
  const absl::Time now = absl::Now();
  if (absl::AbsDuration(now - status_.updated) < kUpdateInterval) return;

  if (!recent_steps_.empty() && recent_steps_.back().second > chief.step) recent_steps_.clear();
  if (chief.training) {
    while (recent_steps_.size() > 1 && now - recent_steps_.front().first > kRateWindow) {
      recent_steps_.pop_front();
    }
    if (!recent_steps_.empty()) {
      const auto [then, step] = recent_steps_.front();
      status_.steps_per_second =
          static_cast<double>(chief.step - step) / absl::ToDoubleSeconds(now - then);
    }
    recent_steps_.emplace_back(now, chief.step);
  }
  Write(/*durable=*/false).IgnoreError();
}

absl::Status StatusKeeper::AddFailure(const Verdict& verdict) {
  Append(status_, verdict);
  return Write(/*durable=*/true);
}

absl::Status StatusKeeper::End(RunState state) {
  status_.state = state;
  return Write(/*durable=*/true);
}

absl::Status StatusKeeper::Revert() {
  status_ = earlier_;
  return Store(run_dir_, status_, /*durable=*/true);
}

absl::Status StatusKeeper::Write(bool durable) {
  const absl::Time now = absl::Now();
  status_.wall_time += std::max(now - std::exchange(status_.updated, now), absl::ZeroDuration());
  return Store(run_dir_, status_, durable);
}

}  // namespace convoy
