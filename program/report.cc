#include "program/internal/report.h"

#include "absl/strings/str_format.h"

namespace convoy::program {

std::string Report::ToJsonLine() const {
  std::string json =
      absl::StrFormat(R"({"step": %d, "resumed_from": %d, "ranks": %d, "loss": %.6g)", step,
                      resumed_from, ranks, loss);
  if (accuracy) absl::StrAppendFormat(&json, R"(, "accuracy": %.6g)", *accuracy);
  absl::StrAppendFormat(&json, R"(, "ms_per_step": %.4g)", ms_per_step);
  if (peak_bytes) absl::StrAppendFormat(&json, R"(, "peak_bytes": %d)", *peak_bytes);
  return json + "}\n";
}

}  // namespace convoy::program
