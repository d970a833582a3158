#include "convoy/input/example.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/internal/macros.h"
#include "input/tfrecord/example.pb.h"

namespace convoy {
namespace {

// A list of entries represents a map, in which the last entry with a given name wins. A list of up
// to this many entries is searched linearly, and a longer one is kept sorted.
constexpr int kMostUnsorted = 8;

template <typename Entries>
void Order(Entries& entries) {
  if (entries.size() <= kMostUnsorted) return;
  std::stable_sort(entries.pointer_begin(), entries.pointer_end(),
                   [](const auto* a, const auto* b) { return a->name() < b->name(); });
}

// Returns the index of the last entry with that name, or -1 if there is none.
template <typename Entries>
int Find(const Entries& entries, absl::string_view name) {
  int at = entries.size() - 1;
  if (entries.size() <= kMostUnsorted) {
    while (at >= 0 && entries[at].name() != name) --at;
    return at;
  }
  const auto after = std::partition_point(entries.begin(), entries.end(),
                                          [&](const auto& entry) { return entry.name() <= name; });
  at = static_cast<int>(after - entries.begin()) - 1;
  return at >= 0 && entries[at].name() == name ? at : -1;
}

template <typename Entries>
auto& FindOrAdd(Entries& entries, absl::string_view name) {
  if (const int at = Find(entries, name); at >= 0) return entries[at];
  auto& added = *entries.Add();
  added.set_name(std::string(name));
  Order(entries);
  return added;
}

template <typename Entries>
std::vector<std::string> Names(const Entries& entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const auto& entry : entries) names.push_back(entry.name());
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::string Quoted(absl::string_view name) {
  return absl::StrCat("'", absl::Utf8SafeCEscape(name), "'");
}

std::string IsMissingAmong(std::vector<std::string> names) {
  constexpr size_t kMostShown = 20;
  if (names.empty()) return "is missing, and the record has none";
  const char* more = names.size() > kMostShown ? " and more" : "";
  names.resize(std::min(names.size(), kMostShown));
  for (std::string& name : names) name = Quoted(name);
  return absl::StrCat("is missing. The record has ", absl::StrJoin(names, ", "), more);
}

const char* Describe(Feature::Kind kind) {
  if (kind == Feature::Kind::kBytes) return "byte strings";
  return kind == Feature::Kind::kFloat ? "floats" : "integers";
}

void Fill(records::Feature& feature, const FeatureValues& values) {
  feature.Clear();
  if (const auto* strings = std::get_if<std::vector<std::string>>(&values)) {
    feature.mutable_strings()->mutable_value()->Add(strings->begin(), strings->end());
  } else if (const auto* floats = std::get_if<std::vector<float>>(&values)) {
    feature.mutable_floats()->mutable_value()->Add(floats->begin(), floats->end());
  } else if (const auto* int64s = std::get_if<std::vector<int64_t>>(&values)) {
    feature.mutable_int64s()->mutable_value()->Add(int64s->begin(), int64s->end());
  }
}

// Remembers the file and record that an example was parsed from, for error messages.
class Origin {
 public:
  absl::Status Parse(const Record& record, google::protobuf::MessageLite& message,
                     absl::string_view type) {
    file_.assign(record.file.data(), record.file.size());
    index_ = record.index;
    if (record.bytes.size() <= kMaxRecordBytes &&
        message.ParseFromArray(record.bytes.data(), static_cast<int>(record.bytes.size()))) {
      return absl::OkStatus();
    }
    message.Clear();
    return Error(absl::StrCat("its ", record.bytes.size(), " bytes are no ", type,
                              ". Check what wrote them"));
  }

  absl::Status Error(absl::string_view problem) const {
    const std::string where = Record{.file = file_, .index = index_}.Where() + ": ";
    return absl::InvalidArgumentError(absl::StrCat(file_.empty() ? "" : where, problem, "."));
  }

 private:
  std::string file_;
  int64_t index_ = 0;
};

}  // namespace

struct Example::Data {
  records::Example message;
  Origin origin;
};

// The message's context stays empty, because SequenceExample::context_ holds it.
struct SequenceExample::Data {
  records::SequenceExample message;
};

Feature::Kind Feature::kind() const {
  if (message_ == nullptr) return Kind::kMissing;
  if (message_->has_strings()) return Kind::kBytes;
  if (message_->has_floats()) return Kind::kFloat;
  return message_->has_int64s() ? Kind::kInt64 : Kind::kNone;
}

absl::Status Feature::Error(absl::string_view problem) const {
  return owner_->data_->origin.Error(
      absl::StrCat("feature ", position_ ? absl::StrCat(*position_, " of the list ") : "",
                   Quoted(name_), " ", problem));
}

absl::Status Feature::Check(Kind wanted, std::optional<size_t> count) const {
  const Kind found = kind();
  if (found == Kind::kMissing) return Error(IsMissingAmong(owner_->names()));
  if (found != wanted && found != Kind::kNone) {
    return Error(absl::StrCat("holds ", Describe(found), ", not ", Describe(wanted)));
  }
  const size_t size = message_->strings().value_size() + message_->floats().value_size() +
                      message_->int64s().value_size();
  if (size == count.value_or(size)) return absl::OkStatus();
  return Error(absl::StrCat("has ", size, size == 1 ? " value" : " values", ", not ", *count));
}

absl::StatusOr<std::span<const float>> Feature::Floats(std::optional<size_t> count) const {
  CONVOY_RETURN_IF_ERROR(Check(Kind::kFloat, count));
  const auto& values = message_->floats().value();
  return std::span(values.data(), values.size());
}

absl::StatusOr<std::span<const int64_t>> Feature::Int64s(std::optional<size_t> count) const {
  CONVOY_RETURN_IF_ERROR(Check(Kind::kInt64, count));
  const auto& values = message_->int64s().value();
  return std::span(values.data(), values.size());
}

absl::StatusOr<std::vector<absl::string_view>> Feature::Strings(std::optional<size_t> count) const {
  CONVOY_RETURN_IF_ERROR(Check(Kind::kBytes, count));
  const auto& values = message_->strings().value();
  return std::vector<absl::string_view>(values.begin(), values.end());
}

absl::StatusOr<float> Feature::Float() const {
  CONVOY_RETURN_IF_ERROR(Check(Kind::kFloat, 1));
  return message_->floats().value(0);
}

absl::StatusOr<int64_t> Feature::Int64() const {
  CONVOY_RETURN_IF_ERROR(Check(Kind::kInt64, 1));
  return message_->int64s().value(0);
}

absl::StatusOr<absl::string_view> Feature::String(std::optional<size_t> length) const {
  CONVOY_RETURN_IF_ERROR(Check(Kind::kBytes, 1));
  const absl::string_view value = message_->strings().value(0);
  if (value.size() == length.value_or(value.size())) return value;
  return Error(absl::StrCat("has ", value.size(), " bytes, not ", *length));
}

Example::Example() : data_(std::make_unique<Data>()) {}
Example::Example(const Example& other) : data_(std::make_unique<Data>(*other.data_)) {}
Example::~Example() = default;

Example& Example::operator=(const Example& other) {
  if (this != &other) *data_ = *other.data_;
  return *this;
}

absl::Status Example::Parse(const Record& record) {
  CONVOY_RETURN_IF_ERROR(data_->origin.Parse(record, data_->message, "Example"));
  Order(*data_->message.mutable_features()->mutable_entry());
  return absl::OkStatus();
}

std::string Example::Serialize() const { return data_->message.SerializeAsString(); }

Feature Example::operator[](absl::string_view name) const& {
  const auto& entries = data_->message.features().entry();
  const int at = Find(entries, name);
  return {*this, name, at < 0 ? nullptr : &entries[at].feature()};
}

std::vector<std::string> Example::names() const { return Names(data_->message.features().entry()); }

void Example::Set(absl::string_view name, const FeatureValues& values) {
  auto& entries = *data_->message.mutable_features()->mutable_entry();
  Fill(*FindOrAdd(entries, name).mutable_feature(), values);
}

SequenceExample::SequenceExample() : data_(std::make_unique<Data>()) {}
SequenceExample::SequenceExample(const SequenceExample& other)
    : context_(other.context_), data_(std::make_unique<Data>(*other.data_)) {}
SequenceExample::~SequenceExample() = default;

SequenceExample& SequenceExample::operator=(const SequenceExample& other) {
  if (this == &other) return *this;
  context_ = other.context_;
  *data_ = *other.data_;
  return *this;
}

absl::Status SequenceExample::Parse(const Record& record) {
  records::SequenceExample& message = data_->message;
  records::Example& context = context_.data_->message;
  context.Clear();
  CONVOY_RETURN_IF_ERROR(context_.data_->origin.Parse(record, message, "SequenceExample"));
  Order(*message.mutable_lists()->mutable_entry());
  Order(*message.mutable_context()->mutable_entry());
  context.mutable_features()->Swap(message.mutable_context());
  message.clear_context();
  return absl::OkStatus();
}

// An Example's features and a SequenceExample's context have the same field number, so the two
// serialized messages can be concatenated.
std::string SequenceExample::Serialize() const {
  records::Example context;
  *context.mutable_features() = context_.data_->message.features();
  return context.SerializeAsString() + data_->message.SerializeAsString();
}

absl::StatusOr<std::vector<Feature>> SequenceExample::List(absl::string_view name) const {
  const auto& entries = data_->message.lists().entry();
  const int at = Find(entries, name);
  if (at < 0) {
    return context_.data_->origin.Error(
        absl::StrCat("feature list ", Quoted(name), " ", IsMissingAmong(list_names())));
  }
  const records::FeatureList& list = entries[at].list();
  std::vector<Feature> features;
  features.reserve(list.feature_size());
  for (int i = 0; i < list.feature_size(); ++i) {
    features.push_back(Feature(context_, name, &list.feature(i), i));
  }
  return features;
}

std::vector<std::string> SequenceExample::list_names() const {
  return Names(data_->message.lists().entry());
}

void SequenceExample::SetList(absl::string_view name, const std::vector<FeatureValues>& features) {
  auto& entries = *data_->message.mutable_lists()->mutable_entry();
  records::FeatureList& list = *FindOrAdd(entries, name).mutable_list();
  list.Clear();
  for (const FeatureValues& values : features) Fill(*list.add_feature(), values);
}

}  // namespace convoy
