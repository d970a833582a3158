#include "hooks/performance_text.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace convoy {
namespace {

std::vector<double> KnownValues(std::span<const GpuReading> gpus,
                                std::optional<double> GpuReading::* sensor) {
  std::vector<double> values;
  for (const GpuReading& gpu : gpus) {
    if (gpu.*sensor) values.push_back(*(gpu.*sensor));
  }
  return values;
}

int64_t AsPercent(double fraction) { return std::llround(100 * fraction); }

double FreeBytes(const GpuReading& gpu) {
  return gpu.used_bytes && gpu.total_bytes ? *gpu.total_bytes - *gpu.used_bytes : HUGE_VAL;
}

}  // namespace

std::string DescribeSampleRate(double samples_per_second) {
  const double rate = samples_per_second;
  if (rate >= 1e6) return absl::StrFormat("  %.2fM samples/s", rate / 1e6);
  if (rate >= 1e4) return absl::StrFormat("  %.1fk samples/s", rate / 1e3);
  if (rate >= 100) return absl::StrFormat("  %.0f samples/s", rate);
  return absl::StrFormat("  %.3g samples/s", rate);
}

std::string DescribeShares(const Effort& effort) {
  if (effort.elapsed() == 0) return "";
  std::string text = " ";
  for (const Effort::Part& part : effort.Parts()) {
    const int64_t percent = AsPercent(part.seconds / effort.elapsed());
    if (percent > 0) absl::StrAppend(&text, " ", part.name, " ", percent, "%");
  }
  return text;
}

std::string DescribeGpus(std::span<const GpuReading> gpus) {
  constexpr double kGibibyte = 1 << 30;
  std::string text;
  if (const std::vector<double> uses = KnownValues(gpus, &GpuReading::use); !uses.empty()) {
    const int64_t least = AsPercent(std::ranges::min(uses));
    const int64_t most = AsPercent(std::ranges::max(uses));
    absl::StrAppend(&text, " ", least, least == most ? "" : absl::StrCat("-", most), "%");
  }
  if (const auto fullest = std::ranges::min_element(gpus, {}, FreeBytes);
      fullest != gpus.end() && std::isfinite(FreeBytes(*fullest))) {
    absl::StrAppendFormat(&text, " %.1f/%.1f GiB", *fullest->used_bytes / kGibibyte,
                          *fullest->total_bytes / kGibibyte);
  }
  if (const std::vector<double> heat = KnownValues(gpus, &GpuReading::celsius); !heat.empty()) {
    absl::StrAppendFormat(&text, " %.0f C", std::ranges::max(heat));
  }
  return text.empty() ? "" : absl::StrCat(gpus.size() == 1 ? "  GPU" : "  GPUs", text);
}

std::string DescribeThrottling(std::span<const GpuReading> gpus) {
  const auto first = std::ranges::find_if(gpus, IsThrottled);
  if (first == gpus.end()) return "";
  const auto more = std::ranges::count_if(gpus, IsThrottled) - 1;
  return absl::StrCat("  rank ", first - gpus.begin(), " throttled by ", CauseOf(*first->throttle),
                      more == 0 ? "" : absl::StrCat(" (and ", more, " more)"));
}

}  // namespace convoy
