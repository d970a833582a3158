#include "metrics/internal/metric_backlog.h"

#include <algorithm>
#include <utility>

#include "metrics/backlog.pb.h"
#include "metrics/summary_protos.h"

namespace convoy {
namespace {

struct HeapBytes {
  size_t operator()(double /*scalar*/) const { return 0; }
  size_t operator()(const std::string& text) const { return text.size(); }
  size_t operator()(const Image& image) const { return image.png.size(); }
  size_t operator()(const Histogram& histogram) const {
    return sizeof(double) * (histogram.right_edges.size() + histogram.counts.size());
  }
};

size_t BytesOfEntry(const MetricBacklog::Entry& entry) {
  size_t bytes = sizeof(entry);
  for (const Summary& summary : entry.summaries) bytes += BytesOf(summary);
  return bytes;
}

void Store(double scalar, backlog::Summary& out) { out.set_scalar(scalar); }
void Store(const std::string& text, backlog::Summary& out) { out.set_text(text); }
void Store(const Image& image, backlog::Summary& out) { ToProto(image, *out.mutable_image()); }
void Store(const Histogram& histogram, backlog::Summary& out) {
  ToProto(histogram, *out.mutable_histogram());
}

Summary::Value ValueOf(const backlog::Summary& stored) {
  switch (stored.value_case()) {
    case backlog::Summary::kHistogram:
      return FromProto(stored.histogram());
    case backlog::Summary::kImage:
      return FromProto(stored.image());
    case backlog::Summary::kText:
      return stored.text();
    default:
      return stored.scalar();
  }
}

}  // namespace

size_t BytesOf(const Summary& summary) {
  return sizeof(summary) + summary.name.size() + std::visit(HeapBytes(), summary.value);
}

std::string MetricBacklog::Encode() const {
  backlog::Backlog stored;
  stored.set_first_step(first_step_);
  for (const Entry& entry : entries_) {
    backlog::Entry& stored_entry = *stored.add_entries();
    stored_entry.set_step(entry.step);
    for (const Summary& summary : entry.summaries) {
      backlog::Summary& out = *stored_entry.add_summaries();
      out.set_name(summary.name);
      std::visit([&](const auto& value) { Store(value, out); }, summary.value);
    }
  }
  return stored.SerializeAsString();
}

absl::StatusOr<MetricBacklog> MetricBacklog::Decode(const std::string& bytes) {
  backlog::Backlog stored;
  if (!stored.ParseFromString(bytes)) {
    return absl::DataLossError("The metrics that were held back for a sink cannot be read.");
  }
  MetricBacklog decoded(stored.first_step());
  for (const backlog::Entry& stored_entry : stored.entries()) {
    Entry entry{.step = stored_entry.step()};
    for (const backlog::Summary& summary : stored_entry.summaries()) {
      entry.summaries.push_back({summary.name(), ValueOf(summary)});
    }
    decoded.Add(std::move(entry));
  }
  return decoded;
}

void MetricBacklog::Add(Entry entry) {
  if (entries_.empty() || entries_.back().step != entry.step) last_names_.clear();
  for (const Summary& summary : entry.summaries) last_names_.insert(summary.name);
  bytes_ += BytesOfEntry(entry);
  entries_.push_back(std::move(entry));
}

bool MetricBacklog::LastStepHas(int64_t step, const std::string& name) const {
  return !entries_.empty() && entries_.back().step == step && last_names_.contains(name);
}

void MetricBacklog::DropBefore(size_t position) {
  if (entries_.empty()) return;
  const int64_t kept_step = at(std::min(position, end() - 1)).step;
  for (; entries_.front().step < kept_step; ++dropped_) {
    bytes_ -= BytesOfEntry(entries_.front());
    entries_.pop_front();
    first_step_ = kept_step;
  }
}

}  // namespace convoy
