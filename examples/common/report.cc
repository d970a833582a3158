#include "examples/common/report.h"

#include "absl/strings/str_format.h"

namespace example {

std::string Report::ToJsonLine() const {
  std::string json =
      absl::StrFormat(R"({"step": %d, "resumed_from": %d, "ranks": %d, "loss": %.6g)", step,
                      resumed_from, ranks, loss);
  if (accuracy) absl::StrAppendFormat(&json, R"(, "accuracy": %.6g)", *accuracy);
  absl::StrAppendFormat(&json, ", \"ms_per_step\": %.4g}\n", ms_per_step);
  return json;
}

}  // namespace example
