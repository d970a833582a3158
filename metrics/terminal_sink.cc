#include "absl/strings/str_cat.h"
#include "convoy/hooks/sinks.h"

namespace convoy {
namespace {

class Terminal final : public Sink {
 public:
  explicit Terminal(Logger& log) : log_(log) {}

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    std::string line;
    const auto append = [&](const std::string& name, const auto* value) {
      if (value != nullptr) absl::StrAppend(&line, line.empty() ? "" : ", ", name, " = ", *value);
    };
    for (const Summary& summary : summaries) {
      append(summary.name, std::get_if<double>(&summary.value));
      append(summary.name, std::get_if<std::string>(&summary.value));
    }
    if (!line.empty()) log_.Info(absl::StrCat("step ", step, ": ", line));
    return absl::OkStatus();
  }

 private:
  Logger& log_;
};

}  // namespace

std::shared_ptr<Sink> TerminalSink(Logger& log) { return std::make_shared<Terminal>(log); }

}  // namespace convoy
