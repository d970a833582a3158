#include <cerrno>
#include <charconv>
#include <fstream>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/hooks/sinks.h"
#include "core/internal/descriptor.h"
#include "core/internal/macros.h"
#include "metrics/internal/json.h"
#include "metrics/metric_file.h"
#include "metrics/utf8.h"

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

// Returns the length of the longest prefix of a partly written line that becomes a valid line when
// a closing brace is appended. A step's line grows in place, so a partly written one may hold
// values that were already durable.
std::optional<size_t> WholePartOf(const std::string& torn) {
  for (size_t size = torn.size(); size-- > 0;) {
    const absl::string_view rest = absl::string_view(torn).substr(size);
    const bool may_end_here = rest == "}" || rest == "," || absl::StartsWith(rest, ",\"");
    if (may_end_here && JsonKeys(torn.substr(0, size) + "}").size() > 1) return size;
  }
  return std::nullopt;
}

// Whether a first line without a step may be this sink's own, cut off before the step's number.
// `is_all` says that the line is the whole file. A power cut may leave zeros in place of the bytes
// written.
bool MayBeginASinksFile(const std::string& line, bool is_all) {
  const size_t text_size = line.find_last_not_of('\0') + 1;
  return is_all && absl::StartsWith(kLineStart, line.substr(0, text_size));
}

class JsonLines final : public Sink {
 public:
  explicit JsonLines(std::filesystem::path path) : path_(std::move(path)) {}

  absl::StatusOr<Held> LastUpTo(int64_t step) const override {
    CONVOY_ASSIGN_OR_RETURN(const Lines lines, LinesBefore(step + 1));
    Held held{.step = StepOf(lines.last), .names = JsonKeys(lines.last)};
    held.names.erase("step");
    if (held.names.contains("step_")) held.names.insert("step");
    return held;
  }

  absl::Status Start(int64_t first_step) override {
    CONVOY_ASSIGN_OR_RETURN(const Lines kept, LinesBefore(first_step));
    last_step_ = kept.last.ends_with('}') ? StepOf(kept.last) : std::nullopt;
    CONVOY_ASSIGN_OR_RETURN(file_, MetricFile::Open(path_, kept.size));
    return kept.torn_end.empty() ? absl::OkStatus() : file_->Append(kLineEnd, kept.torn_end);
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    if (!file_) return absl::FailedPreconditionError("Call the sink's Start first.");
    const bool line_goes_on = last_step_ == step;
    std::string text = line_goes_on ? "" : absl::StrCat(kLineStart, step);
    for (const auto& [name, value] : summaries) {
      const std::string key = JsonString(name == "step" ? "step_" : StoredName(name));
      absl::StrAppend(&text, ",", key, ":", std::visit(ToJson(), value));
    }
    absl::StrAppend(&text, kLineEnd);
    CONVOY_RETURN_IF_ERROR(file_->Append(text, line_goes_on ? kLineEnd : ""));
    last_step_ = step;
    return absl::OkStatus();
  }

  absl::Status Flush() override { return file_ ? file_->Sync() : absl::OkStatus(); }

 private:
  struct Lines {
    uint64_t size = 0;
    std::string last;
    // If the last line is partly written, this is its last byte within `size`, which kLineEnd must
    // replace.
    std::string torn_end;
  };

  // Finds the lines of the steps before `first_step`. It stops at a line that a kill or a power cut
  // has left partly written.
  absl::StatusOr<Lines> LinesBefore(int64_t first_step) const {
    std::error_code error;
    const std::filesystem::file_type type = std::filesystem::status(path_, error).type();
    if (type == std::filesystem::file_type::not_found) return Lines();
    if (error) return CannotRead(error.value());
    if (type != std::filesystem::file_type::regular) {
      return absl::FailedPreconditionError(
          absl::StrCat(path_.string(), " is not a regular file. Move it away."));
    }
    std::ifstream file(path_);
    if (!file) return CannotRead(errno);
    Lines lines;
    for (std::string line; std::getline(file, line);) {
      const bool lacks_newline = file.eof();
      const std::optional<int64_t> step = StepOf(line);
      const bool is_torn = lacks_newline || absl::StrContains(line, '\0') ||
                           (step && line.ends_with(',') && file.peek() == EOF);
      if (!step && !(lines.size > 0 ? is_torn : MayBeginASinksFile(line, lacks_newline))) {
        return absl::FailedPreconditionError(absl::StrCat(path_.string(), " has a line at byte ",
                                                          lines.size,
                                                          " that no sink wrote. Move it away."));
      }
      if (!step || *step >= first_step) break;
      if (is_torn) return WithWholePart(std::move(lines), line.substr(0, line.find('\0')));
      lines.size += line.size() + 1;
      lines.last = line;
    }
    if (file.bad()) return CannotRead(errno);
    return lines;
  }

  static Lines WithWholePart(Lines lines, const std::string& torn) {
    const std::optional<size_t> whole = WholePartOf(torn);
    if (!whole) return lines;
    return {.size = lines.size + *whole + 1,
            .last = torn.substr(0, *whole) + "}",
            .torn_end = torn.substr(*whole, 1)};
  }

  absl::Status CannotRead(int error) const {
    return absl::InternalError(
        absl::StrCat("Cannot read ", path_.string(), ": ", SystemReason(error)));
  }

  const std::filesystem::path path_;
  std::optional<MetricFile> file_;
  std::optional<int64_t> last_step_;
};

}  // namespace

std::shared_ptr<Sink> JsonLinesSink(std::filesystem::path file) {
  return std::make_shared<JsonLines>(std::move(file));
}

}  // namespace convoy
