#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "collectives/world.h"
#include "convoy/hooks/sinks.h"
#include "core/macros.h"
#include "core/record_writer.h"
#include "hooks/events.pb.h"
#include "hooks/output.h"

namespace convoy {
namespace {

constexpr absl::string_view kFilePrefix = "events.out.tfevents.";
// Protobuf's readers refuse a message of 2 GiB.
constexpr size_t kMostEventBytes = 1 << 30;

void Fill(events::Value& out, double scalar) { out.set_scalar(static_cast<float>(scalar)); }

void Fill(events::Value& out, const std::string& text) {
  out.mutable_metadata()->mutable_plugin()->set_name("text");
  out.mutable_text()->set_dtype(events::StringTensor::STRING);
  out.mutable_text()->add_strings(text);
}

void Fill(events::Value& value, const Histogram& histogram) {
  events::Histogram& out = *value.mutable_histogram();
  out.set_min(histogram.min);
  out.set_max(histogram.max);
  out.set_count(histogram.count);
  out.set_sum(histogram.sum);
  out.set_sum_of_squares(histogram.sum_of_squares);
  out.mutable_right_edges()->Add(histogram.right_edges.begin(), histogram.right_edges.end());
  out.mutable_counts()->Add(histogram.counts.begin(), histogram.counts.end());
}

void Fill(events::Value& value, const Image& image) {
  events::Image& out = *value.mutable_image();
  out.set_height(image.height);
  out.set_width(image.width);
  out.set_channels(image.channels);
  out.set_png(image.png);
}

class TensorBoard final : public Sink {
 public:
  explicit TensorBoard(std::filesystem::path directory) : directory_(std::move(directory)) {}

  // TensorBoard drops what earlier files have from a start marker's step on. One of its loaders
  // ignores the first marker, so a fresh run writes one too.
  absl::Status Start(int64_t first_step) override {
    CONVOY_RETURN_IF_ERROR(MakeDirectories(*files_, directory_));
    CONVOY_ASSIGN_OR_RETURN(const std::string name, NextFileName());
    CONVOY_ASSIGN_OR_RETURN(file_, files_->Create(directory_ / name));
    events::Event event;
    event.set_file_version("brain.Event:2");
    CONVOY_RETURN_IF_ERROR(Append(0, event));
    event.mutable_session_log()->set_status(events::SessionLog::START);
    return Append(first_step, event);
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    for (const Summary& summary : summaries) {
      events::Event event;
      events::Value& out = *event.mutable_summary()->add_value();
      out.set_tag(summary.name);
      std::visit([&](const auto& value) { Fill(out, value); }, summary.value);
      if (event.ByteSizeLong() > kMostEventBytes) {
        return absl::InvalidArgumentError(
            absl::StrFormat("'%s' is over 1 GiB, too large for an event.", summary.name));
      }
      CONVOY_RETURN_IF_ERROR(Append(step, event));
    }
    return absl::OkStatus();
  }

  absl::Status Flush() override { return file_ ? file_->Sync() : absl::OkStatus(); }

 private:
  // Files load in the order of their names, so this one's time must be past all the others', even
  // after a restart within the second or on a host whose clock is behind.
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

  absl::Status Append(int64_t step, events::Event& event) {
    if (!file_) return absl::FailedPreconditionError("Call the sink's Start first.");
    event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
    event.set_step(step);
    std::string record;
    AppendRecord(record, event.SerializeAsString());
    return file_->Append(std::as_bytes(std::span(record)));
  }

  const std::filesystem::path directory_;
  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
  std::unique_ptr<WritableFile> file_;
};

}  // namespace

std::shared_ptr<Sink> TensorBoardSink(std::filesystem::path directory) {
  return std::make_shared<TensorBoard>(std::move(directory));
}

}  // namespace convoy
