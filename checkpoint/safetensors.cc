#include "checkpoint/internal/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checkpoint/internal/tensor_size.h"
#include "core/internal/macros.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "Files are read without byte swapping");

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxJsonBytes = 100'000'000;  // The safetensors format sets this limit.
constexpr const char* kMetadataKey = "__metadata__";

// A streaming (SAX) parser that collects the header's entries. Parsing into a document tree would
// hide duplicate names, and could take a hundred times as much memory as the text.
class HeaderParser final : public Json::json_sax_t {
 public:
  // The offsets in the result are relative to the end of the header, not to the start of the file.
  SafetensorsHeader TakeHeader() { return std::move(header_); }
  const std::string& problem() const { return problem_; }

  bool start_object(size_t /*size*/) override {
    if (depth_ == kInRoot) fields_ = {};
    if (depth_ > kInRoot && !Unexpected()) return false;
    ++depth_;
    return true;
  }

  bool end_object() override { return --depth_ != kInRoot || InMetadata() || AddEntry(); }

  bool start_array(size_t /*size*/) override {
    if (auto* list = List(); depth_ == kInEntry && list != nullptr) {
      list->emplace();
    } else if (!Unexpected()) {
      return false;
    }
    ++depth_;
    return true;
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == kInEntry) field_ = text;
    if (depth_ != kInRoot) return true;
    name_ = text;
    return names_.insert(text).second || Fail("is listed twice");
  }

  bool string(std::string& text) override {
    if (depth_ == kInEntry && InMetadata()) {
      header_.metadata[field_] = text;
      return true;
    }
    if (depth_ != kInEntry || field_ != "dtype") return Unexpected();
    fields_.dtype = ParseDType(text);
    return fields_.dtype.has_value() || Fail(absl::StrCat("has the unknown dtype '", text, "'"));
  }

  bool number_unsigned(uint64_t number) override {
    auto* list = List();
    if (depth_ != kInList || list == nullptr || !list->has_value() ||
        (*list)->size() >= kMaxDimensions || !std::in_range<int64_t>(number)) {
      return Unexpected();
    }
    (*list)->push_back(static_cast<int64_t>(number));
    return true;
  }

  bool null() override { return (depth_ == kInRoot && InMetadata()) || Unexpected(); }
  bool boolean(bool /*value*/) override { return Unexpected(); }
  bool number_integer(int64_t /*negative*/) override { return Unexpected(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return Unexpected(); }
  bool binary(Json::binary_t& /*value*/) override { return Unexpected(); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    problem_ = absl::StrCat("its header is not valid JSON near byte ", kLengthBytes + position);
    return false;
  }

 private:
  static constexpr int kInRoot = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kInList = 3;

  struct Fields {
    std::optional<DType> dtype;
    std::optional<std::vector<int64_t>> shape;
    std::optional<std::vector<int64_t>> range;
  };

  bool InMetadata() const { return name_ == kMetadataKey; }

  // Returns the list that receives the current field's numbers, or null if the field is not a list.
  std::optional<std::vector<int64_t>>* List() {
    if (InMetadata()) return nullptr;
    if (field_ == "shape") return &fields_.shape;
    return field_ == "data_offsets" ? &fields_.range : nullptr;
  }

  // Handles a value that the format does not define here, and returns whether parsing may go on.
  // Such a value is allowed only under an unknown key of a tensor's entry.
  bool Unexpected() {
    if (depth_ < kInRoot) {
      problem_ = "its header is not a JSON object";
      return false;
    }
    if (depth_ == kInRoot) return Fail("is not a JSON object");
    if (!InMetadata() && field_ != "dtype" && List() == nullptr) return true;
    return Fail(absl::StrCat("has an invalid '", field_, "'"));
  }

  bool AddEntry() {
    if (!fields_.dtype || !fields_.shape || !fields_.range || fields_.range->size() != 2) {
      return Fail("needs a dtype, a shape and two data_offsets");
    }
    TensorSpec spec{*fields_.dtype, *std::move(fields_.shape)};
    const int64_t begin = fields_.range->front();
    const int64_t end = fields_.range->back();
    if (end < begin || CheckedBytes(spec) != static_cast<uint64_t>(end - begin)) {
      return Fail(absl::StrCat("is ", spec.ToString(), ", which does not fit its data_offsets [",
                               begin, ", ", end, "]"));
    }
    header_.entries.push_back({name_, std::move(spec), static_cast<uint64_t>(begin)});
    return true;
  }

  bool Fail(absl::string_view what) {
    problem_ = absl::StrCat("'", name_, "' ", what);
    return false;
  }

  SafetensorsHeader header_;
  std::string problem_;
  std::set<std::string> names_;
  int depth_ = 0;
  std::string name_;
  std::string field_;
  Fields fields_;
};

absl::Status BadFile(absl::string_view path, absl::string_view problem) {
  return absl::DataLossError(absl::StrCat(path, " is not a valid safetensors file: ", problem));
}

absl::StatusOr<std::string> ReadJson(const ReadableFile& file, absl::string_view path) {
  if (file.size() < kLengthBytes) {
    return BadFile(path, absl::StrCat("it has only ", file.size(), " bytes"));
  }
  uint64_t length = 0;
  CONVOY_RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > file.size() - kLengthBytes) {
    return BadFile(path, absl::StrCat("it announces a header of ", length, " bytes, but only ",
                                      file.size() - kLengthBytes, " follow"));
  }
  if (length > kMaxJsonBytes) {
    return BadFile(
        path, absl::StrCat("its header has ", length, " bytes, and the limit is ", kMaxJsonBytes));
  }
  std::string json(length, '\0');
  CONVOY_RETURN_IF_ERROR(file.ReadAt(kLengthBytes, std::as_writable_bytes(std::span(json))));
  // The JSON parser would treat a NUL byte as the end of the text.
  if (absl::StrContains(json, '\0')) return BadFile(path, "its header holds a NUL byte");
  return json;
}

absl::StatusOr<std::string> Quote(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    return absl::InvalidArgumentError(absl::StrCat("A safetensors file cannot hold the text '",
                                                   absl::CHexEscape(text), "': it is not UTF-8"));
  }
}

absl::StatusOr<std::string> EncodeMetadata(const std::map<std::string, std::string>& metadata) {
  std::vector<std::string> members;
  for (const auto& [key, value] : metadata) {
    CONVOY_ASSIGN_OR_RETURN(const std::string quoted_key, Quote(key));
    CONVOY_ASSIGN_OR_RETURN(const std::string quoted_value, Quote(value));
    members.push_back(absl::StrCat(quoted_key, ":", quoted_value));
  }
  return absl::StrCat("\"", kMetadataKey, "\":{", absl::StrJoin(members, ","), "}");
}

absl::Status CannotHold(const SafetensorsEntry& entry, absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat("A safetensors file cannot hold the tensor '",
                                                 entry.name, "', ", entry.spec.ToString(), ": ",
                                                 reason));
}

}  // namespace

absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(const ReadableFile& file,
                                                        absl::string_view path) {
  CONVOY_ASSIGN_OR_RETURN(const std::string json, ReadJson(file, path));
  HeaderParser parser;
  if (!Json::sax_parse(json, &parser)) return BadFile(path, parser.problem());
  SafetensorsHeader header = parser.TakeHeader();

  // An empty tensor shares its offset with the next one, and comes first.
  std::ranges::stable_sort(header.entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(entry.offset, entry.spec.bytes());
  });
  const uint64_t data_start = kLengthBytes + json.size();
  uint64_t end = data_start;
  for (SafetensorsEntry& entry : header.entries) {
    entry.offset += data_start;
    if (entry.offset != end) {
      return BadFile(path, absl::StrCat("'", entry.name, "' ",
                                        entry.offset < end ? "overlaps" : "leaves a gap after",
                                        " the data before it"));
    }
    end += entry.spec.bytes();
    if (end > file.size()) {
      return BadFile(path, absl::StrCat("it is cut off at byte ", file.size(), ", and '",
                                        entry.name, "' ends at byte ", end));
    }
  }
  if (end < file.size()) {
    return BadFile(path, absl::StrCat("it has ", file.size() - end, " bytes after its tensors"));
  }
  return header;
}

absl::StatusOr<std::string> EncodeSafetensorsHeader(
    std::span<SafetensorsEntry> entries, const std::map<std::string, std::string>& metadata,
    size_t alignment) {
  std::string bytes = std::string(kLengthBytes, '\0') + "{";
  if (!metadata.empty()) {
    CONVOY_ASSIGN_OR_RETURN(const std::string member, EncodeMetadata(metadata));
    bytes += member;
  }
  std::set<absl::string_view> names;
  uint64_t offset = 0;
  for (SafetensorsEntry& entry : entries) {
    if (entry.name == kMetadataKey) return CannotHold(entry, "the name is reserved");
    if (!names.insert(entry.name).second) return CannotHold(entry, "the name is used twice");
    const std::optional<uint64_t> size = CheckedBytes(entry.spec);
    if (!size) return CannotHold(entry, "the shape is invalid");
    CONVOY_ASSIGN_OR_RETURN(const std::string name, Quote(entry.name));
    absl::StrAppend(&bytes, bytes.back() == '{' ? "" : ",", name, R"(:{"dtype":")",
                    DTypeName(entry.spec.dtype), R"(","shape":[)",
                    absl::StrJoin(entry.spec.shape, ","), R"(],"data_offsets":[)", offset, ",",
                    offset + *size, "]}");
    entry.offset = offset;
    offset += *size;
  }
  bytes += '}';
  bytes.resize((bytes.size() + alignment - 1) / alignment * alignment, ' ');

  const uint64_t length = bytes.size() - kLengthBytes;
  if (length > kMaxJsonBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("A safetensors file cannot hold these ", entries.size(),
                     " tensors: its header would have ", length, " bytes, and the limit is ",
                     kMaxJsonBytes, ". Use fewer tensors or shorter names."));
  }
  std::memcpy(bytes.data(), &length, kLengthBytes);
  for (SafetensorsEntry& entry : entries) entry.offset += bytes.size();
  return bytes;
}

}  // namespace convoy
