#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "convoy/hooks/sinks.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "core/internal/record_framing.h"
#include "core/internal/this_host.h"
#include "metrics/events.pb.h"
#include "metrics/metric_file.h"
#include "metrics/summary_protos.h"
#include "metrics/utf8.h"

namespace convoy {
namespace {

constexpr absl::string_view kFilePrefix = "events.out.tfevents.";
// Protobuf's readers refuse a message of 2 GiB.
constexpr size_t kMostEventBytes = 1 << 30;

void Fill(events::Value& out, double scalar) { out.set_scalar(static_cast<float>(scalar)); }

void Fill(events::Value& out, const std::string& text) {
  out.mutable_metadata()->mutable_plugin()->set_name("text");
  out.mutable_text()->set_dtype(events::StringTensor::STRING);
  out.mutable_text()->add_strings(StoredText(text));
}

void Fill(events::Value& out, const Histogram& histogram) {
  ToProto(histogram, *out.mutable_histogram());
}

void Fill(events::Value& out, const Image& image) { ToProto(image, *out.mutable_image()); }

// Visits the file's events. It stops at a truncated or damaged record, as TensorBoard does.
absl::Status ForEachEvent(const ReadableFile& file,
                          const std::function<void(const events::Event&)>& visit) {
  constexpr uint64_t kHeaderBytes = 12;
  constexpr uint64_t kFrameBytes = 16;
  std::string record;
  for (uint64_t at = 0; file.size() - at >= kFrameBytes; at += record.size()) {
    uint64_t length = 0;
    CONVOY_RETURN_IF_ERROR(file.ReadAt(at, std::as_writable_bytes(std::span(&length, 1))));
    if (length > std::min<uint64_t>(kMostEventBytes, file.size() - at - kFrameBytes)) break;
    record.resize(kFrameBytes + length);
    CONVOY_RETURN_IF_ERROR(file.ReadAt(at, std::as_writable_bytes(std::span(record))));
    const std::string payload = record.substr(kHeaderBytes, length);
    std::string intact;
    AppendRecord(intact, payload);
    events::Event event;
    if (record != intact || !event.ParseFromString(payload)) break;
    visit(event);
  }
  return absl::OkStatus();
}

class TensorBoard final : public Sink {
 public:
  explicit TensorBoard(std::filesystem::path directory) : directory_(std::move(directory)) {}

  // Reads the files from newest to oldest, because a file's start marker invalidates that step and
  // later ones in all earlier files.
  absl::StatusOr<Held> LastUpTo(int64_t step) const override {
    const auto names = files_->List(directory_ / ".");
    if (absl::IsNotFound(names.status())) return Held();
    CONVOY_RETURN_IF_ERROR(names.status());
    Held held;
    for (const std::string& name : std::views::reverse(*names)) {
      if (!absl::StartsWith(name, kFilePrefix) || held.step > step) continue;
      const int64_t last_valid = step;
      CONVOY_ASSIGN_OR_RETURN(const auto file, files_->OpenForReading(directory_ / name));
      CONVOY_RETURN_IF_ERROR(ForEachEvent(*file, [&](const events::Event& event) {
        if (event.session_log().status() == events::SessionLog::START) {
          step = std::min(step, event.step() - 1);
        }
        if (!event.has_summary() || event.step() > last_valid || event.step() < held.step) return;
        if (event.step() != held.step) held = {.step = event.step()};
        for (const events::Value& value : event.summary().value()) held.names.insert(value.tag());
      }));
    }
    return held;
  }

  // Begins a new file with a start marker, which makes TensorBoard discard `first_step` and later
  // steps from earlier files. One of its loaders ignores the first marker that it sees, so a fresh
  // run writes one too.
  absl::Status Start(int64_t first_step) override {
    CONVOY_RETURN_IF_ERROR(MakeDirectories(*files_, directory_));
    CONVOY_ASSIGN_OR_RETURN(const std::string name, NextFileName());
    CONVOY_ASSIGN_OR_RETURN(file_, MetricFile::Open(directory_ / name, /*keep=*/0));
    events::Event event;
    event.set_file_version("brain.Event:2");
    std::string records;
    Frame(records, 0, event);
    event.mutable_session_log()->set_status(events::SessionLog::START);
    Frame(records, first_step, event);
    absl::Status status = Append(records);
    if (!status.ok()) {  // Otherwise each try on a full disk would leave an empty file.
      file_.reset();
      files_->Remove(directory_ / name).IgnoreError();
    }
    return status;
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    // All events go out in one write, so that a kill does not leave only some of them.
    std::string records;
    for (const Summary& summary : summaries) {
      events::Event event;
      events::Value& out = *event.mutable_summary()->add_value();
      out.set_tag(StoredName(summary.name));
      std::visit([&](const auto& value) { Fill(out, value); }, summary.value);
      if (event.ByteSizeLong() > kMostEventBytes) {
        return absl::InvalidArgumentError(
            absl::StrFormat("'%s' is over 1 GiB, too large for an event.", summary.name));
      }
      Frame(records, step, event);
    }
    return Append(records);
  }

  absl::Status Flush() override { return file_ ? file_->Sync() : absl::OkStatus(); }

 private:
  // TensorBoard loads files in the order of their names, so the time in the new name must be later
  // than all others, even after a restart within the same second or on a host whose clock is
  // behind.
  absl::StatusOr<std::string> NextFileName() const {
    CONVOY_ASSIGN_OR_RETURN(const auto names, files_->List(directory_ / "."));
    int64_t seconds = absl::ToUnixSeconds(absl::Now());
    for (const std::string& name : names) {
      if (!absl::StartsWith(name, kFilePrefix)) continue;
      uint32_t theirs = 0;
      std::from_chars(&name[kFilePrefix.size()], &name[name.size()], theirs);
      seconds = std::max(seconds, int64_t{theirs} + 1);
    }
    return absl::StrFormat("%s%010d.%s.%d.0", kFilePrefix, seconds, HostName(), getpid());
  }

  static void Frame(std::string& records, int64_t step, events::Event& event) {
    event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
    event.set_step(step);
    AppendRecord(records, event.SerializeAsString());
  }

  absl::Status Append(const std::string& records) {
    if (!file_) return absl::FailedPreconditionError("Call the sink's Start first.");
    return file_->Append(records);
  }

  const std::filesystem::path directory_;
  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
  std::optional<MetricFile> file_;
};

}  // namespace

std::shared_ptr<Sink> TensorBoardSink(std::filesystem::path directory) {
  return std::make_shared<TensorBoard>(std::move(directory));
}

}  // namespace convoy
