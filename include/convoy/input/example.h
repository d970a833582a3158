// TensorFlow's Example and SequenceExample. Their const methods are thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/input/records.h"

namespace convoy {

namespace records {
class Feature;
}  // namespace records

// What a feature is set to. The first alternative is a feature without a list.
using FeatureValues = std::variant<std::monostate, std::vector<std::string>, std::vector<float>,
                                   std::vector<int64_t>>;

class Example;

// A view of one feature. It, and the views that it gives, are valid until the example changes
// or ends. Errors name the file, the record and the feature.
class Feature {
 public:
  // kNone is a feature that is there, but has no list. It reads as an empty list of any type.
  enum class Kind : uint8_t { kMissing, kNone, kBytes, kFloat, kInt64 };
  Kind kind() const;

  // The list. With a `count`, it must have that many values.
  absl::StatusOr<std::span<const float>> Floats(std::optional<size_t> count = {}) const;
  absl::StatusOr<std::span<const int64_t>> Int64s(std::optional<size_t> count = {}) const;
  absl::StatusOr<std::vector<absl::string_view>> Strings(std::optional<size_t> count = {}) const;

  // The value of a list of one. With a `length`, it must have that many bytes.
  absl::StatusOr<float> Float() const;
  absl::StatusOr<int64_t> Int64() const;
  absl::StatusOr<absl::string_view> String(std::optional<size_t> length = {}) const;

 private:
  friend class Example;
  friend class SequenceExample;

  Feature(const Example& owner, absl::string_view name, const records::Feature* message,
          std::optional<int> position = {})
      : owner_(&owner), name_(name), message_(message), position_(position) {}

  absl::Status Check(Kind wanted, std::optional<size_t> count) const;
  absl::Status Error(absl::string_view problem) const;

  const Example* owner_;
  std::string name_;
  const records::Feature* message_;  // Null if it is missing.
  std::optional<int> position_;      // In a feature list.
};

// Features by name. Parsing many records into one Example saves most allocations.
class Example {
 public:
  Example();
  Example(const Example& other);
  Example& operator=(const Example& other);
  ~Example();

  // Replaces the features with copies of the record's.
  absl::Status Parse(const Record& record);
  std::string Serialize() const;

  Feature operator[](absl::string_view name) const&;
  Feature operator[](absl::string_view name) const&& = delete;
  std::vector<std::string> names() const;  // Sorted.

  // Adds or replaces. TensorFlow wants names in UTF-8.
  void Set(absl::string_view name, const FeatureValues& values);

 private:
  friend class Feature;
  friend class SequenceExample;

  struct Data;
  std::unique_ptr<Data> data_;
};

// A context of features, and lists of features by name.
class SequenceExample {
 public:
  SequenceExample();
  SequenceExample(const SequenceExample& other);
  SequenceExample& operator=(const SequenceExample& other);
  ~SequenceExample();

  absl::Status Parse(const Record& record);
  std::string Serialize() const;

  Example& context() { return context_; }
  const Example& context() const { return context_; }

  absl::StatusOr<std::vector<Feature>> List(absl::string_view name) const;
  std::vector<std::string> list_names() const;  // Sorted.

  // Adds or replaces.
  void SetList(absl::string_view name, const std::vector<FeatureValues>& features);

 private:
  struct Data;
  Example context_;
  std::unique_ptr<Data> data_;
};

}  // namespace convoy
