#include <cerrno>
#include <charconv>
#include <fstream>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/hooks/sinks.h"
#include "core/files.h"
#include "core/macros.h"
#include "hooks/json.h"

namespace convoy {
namespace {

constexpr absl::string_view kLineStart = "{\"step\":";
constexpr absl::string_view kLineEnd = "}\n";

struct ToJson {
  std::string operator()(double scalar) const { return JsonNumber(scalar); }
  std::string operator()(const std::string& text) const { return JsonString(text); }
  std::string operator()(const Histogram& histogram) const {
    return absl::StrCat("{\"count\":", static_cast<int64_t>(histogram.count),
                        ",\"min\":", JsonNumber(histogram.min),
                        ",\"max\":", JsonNumber(histogram.max),
                        ",\"mean\":", JsonNumber(histogram.sum / histogram.count), "}");
  }
  std::string operator()(const Image& image) const {
    return absl::StrCat("{\"height\":", image.height, ",\"width\":", image.width, "}");
  }
};

std::optional<int64_t> StepOf(const std::string& line) {
  if (!absl::StartsWith(line, kLineStart)) return std::nullopt;
  int64_t step = 0;
  const auto parsed = std::from_chars(&line[kLineStart.size()], &line[line.size()], step);
  return parsed.ec == std::errc() ? std::optional(step) : std::nullopt;
}

class JsonLines final : public Sink {
 public:
  explicit JsonLines(std::filesystem::path path) : path_(std::move(path)) {}

  absl::StatusOr<Held> LastUpTo(int64_t step) const override {
    if (std::error_code ignored; !std::filesystem::exists(path_, ignored)) return Held();
    CONVOY_ASSIGN_OR_RETURN(const Lines lines, LinesBefore(step + 1));
    Held held{.step = StepOf(lines.last), .names = JsonKeys(lines.last)};
    held.names.erase("step");
    if (held.names.contains("step_")) held.names.insert("step");
    return held;
  }

  absl::Status Start(int64_t first_step) override {
    CONVOY_RETURN_IF_ERROR(MakeDirectories(*MakePosixFileSystem(), path_.parent_path()));
    if (!std::ofstream(path_, std::ios::app)) return Failure(errno);
    CONVOY_ASSIGN_OR_RETURN(const Lines kept, LinesBefore(first_step));
    last_step_ = kept.last.ends_with('}') ? StepOf(kept.last) : std::nullopt;
    std::error_code error;
    std::filesystem::resize_file(path_, kept.size, error);
    if (error) return Failure(error.value());
    file_ = std::ofstream(path_, std::ios::in | std::ios::ate);
    return file_ ? absl::OkStatus() : Failure(errno);
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    std::string text;
    if (std::exchange(last_step_, step) == step) {
      file_.seekp(-std::ssize(kLineEnd), std::ios::end);  // The step's line goes on.
    } else {
      absl::StrAppend(&text, kLineStart, step);
    }
    for (const auto& [name, value] : summaries) {
      const std::string key = JsonString(name == "step" ? "step_" : name);
      absl::StrAppend(&text, ",", key, ":", std::visit(ToJson(), value));
    }
    absl::StrAppend(&text, kLineEnd);
    return file_ << text << std::flush ? absl::OkStatus() : Failure(errno);
  }

 private:
  struct Lines {
    uint64_t size = 0;
    std::string last;
  };

  // Without a last line that a kill has cut short.
  absl::StatusOr<Lines> LinesBefore(int64_t first_step) const {
    std::ifstream file(path_);
    if (!file) return Failure(errno);
    uint64_t size = 0;
    std::string last;
    for (std::string line; std::getline(file, line); size += line.size() + 1) {
      const bool is_cut = file.eof();
      const std::optional<int64_t> step = StepOf(line);
      if (step ? is_cut || *step >= first_step
               : is_cut && (size > 0 || absl::StartsWith(kLineStart, line))) {
        break;
      }
      if (!step) {
        return absl::FailedPreconditionError(absl::StrCat(
            path_.string(), " has a line at byte ", size, " that no sink wrote. Move it away."));
      }
      last = line;
    }
    return Lines{size, last};
  }

  absl::Status Failure(int error) const {
    return absl::InternalError(absl::StrCat("Cannot write ", path_.string(), ": ",
                                            std::generic_category().message(error)));
  }

  const std::filesystem::path path_;
  std::ofstream file_;
  std::optional<int64_t> last_step_;
};

}  // namespace

std::shared_ptr<Sink> JsonLinesSink(std::filesystem::path file) {
  return std::make_shared<JsonLines>(std::move(file));
}

}  // namespace convoy
