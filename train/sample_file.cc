#include "train/sample_file.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checkpoint/internal/safetensors.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"

namespace convoy::train {
namespace {

constexpr size_t kFingerprintParts = 256;
constexpr size_t kFingerprintPartBytes = size_t{64} << 10;

template <typename Integer, typename Visit>
bool VisitAs(std::span<const std::byte> bytes, const Visit& visit) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Integer)) {
    Integer value = 0;
    std::memcpy(&value, &bytes[at], sizeof(value));  // The format does not promise alignment.
    visit(int64_t{value});
  }
  return true;
}

// Calls `visit` with each element, and returns true, if int64_t holds every value of `dtype`.
template <typename Visit>
bool VisitIntegers(DType dtype, std::span<const std::byte> bytes, const Visit& visit) {
  switch (dtype) {
    case DType::kBool:
    case DType::kU8:
      return VisitAs<uint8_t>(bytes, visit);
    case DType::kI8:
      return VisitAs<int8_t>(bytes, visit);
    case DType::kU16:
      return VisitAs<uint16_t>(bytes, visit);
    case DType::kI16:
      return VisitAs<int16_t>(bytes, visit);
    case DType::kU32:
      return VisitAs<uint32_t>(bytes, visit);
    case DType::kI32:
      return VisitAs<int32_t>(bytes, visit);
    case DType::kI64:
      return VisitAs<int64_t>(bytes, visit);
    default:
      return false;
  }
}

absl::Status CheckSpec(const std::string& path, const ModelInput& input, const TensorSpec& stored) {
  const Shape& shape = stored.shape;
  const bool has_shape = !shape.empty() && Shape(shape.begin() + 1, shape.end()) == input.row.shape;
  const bool widens =
      input.row.dtype == DType::kI64 && VisitIntegers(stored.dtype, {}, [](int64_t) {});
  if (has_shape && (widens || stored.dtype == input.row.dtype)) return absl::OkStatus();

  std::string wanted = absl::StrCat(DTypeName(input.row.dtype), "[samples");
  for (const int64_t size : input.row.shape) absl::StrAppend(&wanted, ", ", size);
  return absl::InvalidArgumentError(absl::StrFormat(
      "'%s' in %s is %s, but the model takes %s]. Save it with that %s, or export the model with "
      "example inputs from this file.",
      input.name, path, stored.ToString(), wanted, has_shape ? "dtype" : "shape"));
}

absl::Status Lacks(const std::string& path, const std::string& name,
                   const std::vector<ModelInput>& inputs, const SafetensorsHeader& header) {
  constexpr size_t kMostShown = 10;
  const auto quote = [](std::string* out, const auto& named) {
    absl::StrAppend(out, "'", Printable(named.name), "'");
  };
  const auto shown = std::span(header.entries).first(std::min(kMostShown, header.entries.size()));
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s has no tensor '%s'. Save one for each of the model's inputs: %s. The file has %s%s.",
      path, name, absl::StrJoin(inputs, ", ", quote),
      shown.empty() ? "none" : absl::StrJoin(shown, ", ", quote),
      shown.size() < header.entries.size() ? " and more" : ""));
}

}  // namespace

absl::StatusOr<SampleFile> SampleFile::Open(const std::filesystem::path& path,
                                            const std::vector<ModelInput>& inputs) {
  SampleFile samples;
  CONVOY_ASSIGN_OR_RETURN(samples.file_, MappedFile::Open(path));
  CONVOY_ASSIGN_OR_RETURN(const SafetensorsHeader header,
                          ReadSafetensorsHeader(*samples.file_, path.string()));
  std::map<std::string, const SafetensorsEntry*> left;
  for (const SafetensorsEntry& entry : header.entries) left[entry.name] = &entry;

  for (const ModelInput& input : inputs) {
    const auto found = left.extract(input.name);
    if (found.empty()) return Lacks(path.string(), input.name, inputs, header);
    const SafetensorsEntry& entry = *found.mapped();
    CONVOY_RETURN_IF_ERROR(CheckSpec(path.string(), input, entry.spec));
    const int64_t rows = entry.spec.shape.front();
    if (rows == 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "'%s' in %s has no rows. Save one for each sample.", input.name, path.string()));
    }
    if (samples.columns_.empty()) samples.rows_ = rows;
    if (rows != samples.rows_) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "'%s' in %s has %s, but '%s' has %d. Save one row of each for each sample.", input.name,
          path.string(), Counted(rows, "row"), inputs.front().name, samples.rows_));
    }
    samples.columns_.push_back(
        {.input = input,
         .stored = entry.spec.dtype,
         .row_bytes = entry.spec.bytes() / rows,
         .bytes = samples.file_->bytes().subspan(entry.offset, entry.spec.bytes())});
  }
  for (const auto& [name, entry] : left) samples.unused_.push_back(name);
  return samples;
}

Fingerprint SampleFile::fingerprint() const {
  Fingerprint fingerprint;
  fingerprint.Add(std::as_bytes(std::span(&rows_, 1)));
  for (const Column& column : columns_) {
    const size_t size = column.bytes.size();
    const size_t stride = std::max(kFingerprintPartBytes, size / kFingerprintParts);
    for (size_t at = 0; at < size; at += stride) {
      fingerprint.Add(column.bytes.subspan(at, std::min(kFingerprintPartBytes, size - at)));
    }
  }
  return fingerprint;
}

absl::Status SampleFile::CheckValues(int64_t row) const {
  for (const Column& column : columns_) {
    const ModelInput& input = column.input;
    if (!input.limit) continue;
    std::optional<int64_t> bad;
    VisitIntegers(column.stored, column.Row(row), [&](int64_t value) {
      if ((value < 0 || value >= *input.limit) && value != input.ignored && !bad) bad = value;
    });
    if (!bad) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "'%s' in %s has the value %d in row %d, but the model takes 0 to %d%s. Correct the data, "
        "or export a model with more tokens or classes.",
        input.name, path().string(), *bad, row, *input.limit - 1,
        input.ignored ? absl::StrCat(", and ", *input.ignored) : ""));
  }
  return absl::OkStatus();
}

absl::Status SampleFile::Gather(std::span<const int64_t> rows,
                                std::span<const TensorView> batch) const {
  CONVOY_RETURN_IF_ERROR(file_->CheckUnchanged());
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Column& column = columns_[i];
    std::byte* out = batch[i].data();
    for (const int64_t row : rows) {
      if (column.stored == column.input.row.dtype) {
        out = std::ranges::copy(column.Row(row), out).out;
        continue;
      }
      VisitIntegers(column.stored, column.Row(row), [&](int64_t value) {
        std::memcpy(out, &value, sizeof(value));
        out += sizeof(value);
      });
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy::train
