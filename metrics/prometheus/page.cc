#include "metrics/prometheus/page.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "convoy/core/version.h"
#include "metrics/internal/json.h"
#include "metrics/scalars.h"
#include "metrics/utf8.h"

namespace convoy::prometheus {
namespace {

std::string Label(const char* name, const std::string& value) {
  const std::string escaped =
      absl::StrReplaceAll(StoredName(value), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}});
  return absl::StrCat(name, "=\"", escaped, "\"");
}

std::string SampleValue(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return JsonNumber(value);
}

std::string GaugeHeading(const char* name, const char* help) {
  return absl::StrCat("# HELP ", name, " ", help, "\n# TYPE ", name, " gauge\n");
}

std::string Gauge(const char* name, const char* help, const std::string& labels,
                  const std::string& value) {
  return absl::StrCat(GaugeHeading(name, help), name, "{", labels, "} ", value, "\n");
}

}  // namespace

void Page::Open(const RunRecord& run) {
  const MutexLock lock(mutex_);
  // The id keeps the series of two runs apart whose directories have the same name.
  contents_ = {.run_label = absl::StrCat(Label("run", run.directory.filename().string()), ",",
                                         Label("run_id", run.id)),
               .info_labels = Label("version", Version()),
               .is_open = true,
               .step = run.resumed_from.value_or(0)};
}

void Page::DiscardFrom(int64_t first_step) {
  const MutexLock lock(mutex_);
  std::erase_if(contents_.values, [&](const auto& one) { return one.second.step >= first_step; });
}

void Page::Set(int64_t step, const Summaries& summaries, absl::Time now) {
  const MutexLock lock(mutex_);
  contents_.step = step;
  contents_.written = now;
  for (const auto& [name, value] : ScalarsOf(summaries)) contents_.values[name] = {step, value};
}

void Page::Close() {
  const MutexLock lock(mutex_);
  contents_.is_open = false;
}

std::string Page::Text() const {
  MutexLock lock(mutex_);
  const Contents page = contents_;
  lock.Unlock();

  const std::string& run = page.run_label;
  std::string text = absl::StrCat(
      Gauge("convoy_run_info", "Always 1. The labels describe the run.",
            absl::StrCat(run, ",", page.info_labels), "1"),
      Gauge("convoy_running", "1 while the session is open, and 0 once it has ended.", run,
            page.is_open ? "1" : "0"),
      Gauge("convoy_step", "The last step with a metric, or else the step that was restored.", run,
            absl::StrCat(page.step)));
  if (!page.written) return text;
  text += Gauge("convoy_last_metric_timestamp_seconds", "When a metric was last logged.", run,
                SampleValue(absl::ToDoubleSeconds(*page.written - absl::UnixEpoch())));
  text += GaugeHeading("convoy_metric", "The latest value that was logged under each name.");
  for (const auto& [name, latest] : page.values) {
    absl::StrAppend(&text, "convoy_metric{", run, ",", Label("name", name), "} ",
                    SampleValue(latest.value), "\n");
  }
  return text;
}

}  // namespace convoy::prometheus
