// Parses and builds TensorFlow's Example and SequenceExample, the usual contents of TFRecord files.
// The const methods are thread-safe.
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

// The values to set a feature to: byte strings, floats or integers. std::monostate makes a feature
// that has no list.
using FeatureValues = std::variant<std::monostate, std::vector<std::string>, std::vector<float>,
                                   std::vector<int64_t>>;

class Example;

// A view of one feature of an Example. The view, and the spans and strings that it returns, are
// valid until the example is changed or destroyed. Reading a feature that is missing or has another
// type fails with an error that names the file, the record and the feature.
class Feature {
 public:
  // The type of a feature's list. kMissing means that the example lacks the feature. kNone means
  // that the feature has no list, and reads as an empty list of any type.
  enum class Kind : uint8_t { kMissing, kNone, kBytes, kFloat, kInt64 };
  // The type of this feature's list, or kMissing.
  Kind kind() const;

  // The feature's floats. If `count` is given, there must be exactly that many.
  absl::StatusOr<std::span<const float>> Floats(std::optional<size_t> count = {}) const;
  // The feature's integers. If `count` is given, there must be exactly that many.
  absl::StatusOr<std::span<const int64_t>> Int64s(std::optional<size_t> count = {}) const;
  // The feature's byte strings. If `count` is given, there must be exactly that many.
  absl::StatusOr<std::vector<absl::string_view>> Strings(std::optional<size_t> count = {}) const;

  // The value of a feature that holds exactly one float.
  absl::StatusOr<float> Float() const;
  // The value of a feature that holds exactly one integer.
  absl::StatusOr<int64_t> Int64() const;
  // The value of a feature that holds exactly one byte string, of `length` bytes if that is given.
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
  const records::Feature* message_;  // Null if the feature is missing.
  std::optional<int> position_;      // The feature's index, if it is in a feature list.
};

// A tf.train.Example: a set of named features. Reusing one object to parse many records avoids most
// allocations.
class Example {
 public:
  Example();
  Example(const Example& other);
  Example& operator=(const Example& other);
  ~Example();

  // Replaces the features with copies of those in `record`. Fails if the record is not an Example.
  absl::Status Parse(const Record& record);
  // The example in protobuf's wire format, for RecordWriter::Write.
  std::string Serialize() const;

  // The feature called `name`. If there is none, the result's kind is kMissing.
  Feature operator[](absl::string_view name) const&;
  // Deleted, because the view would outlive a temporary example.
  Feature operator[](absl::string_view name) const&& = delete;
  // The names of all features, sorted.
  std::vector<std::string> names() const;

  // Adds the feature `name`, or replaces its values. TensorFlow needs names to be UTF-8.
  void Set(absl::string_view name, const FeatureValues& values);

 private:
  friend class Feature;
  friend class SequenceExample;

  struct Data;
  std::unique_ptr<Data> data_;
};

// A tf.train.SequenceExample: context features, and named lists of features.
class SequenceExample {
 public:
  SequenceExample();
  SequenceExample(const SequenceExample& other);
  SequenceExample& operator=(const SequenceExample& other);
  ~SequenceExample();

  // Replaces the contents with copies of those in `record`. Fails if it is not a SequenceExample.
  absl::Status Parse(const Record& record);
  // The example in protobuf's wire format, for RecordWriter::Write.
  std::string Serialize() const;

  // The context features, which describe the sequence as a whole.
  Example& context() { return context_; }
  const Example& context() const { return context_; }

  // The features of the list called `name`. Fails if there is no such list.
  absl::StatusOr<std::vector<Feature>> List(absl::string_view name) const;
  // The names of all feature lists, sorted.
  std::vector<std::string> list_names() const;

  // Adds the feature list `name`, or replaces its features.
  void SetList(absl::string_view name, const std::vector<FeatureValues>& features);

 private:
  struct Data;
  Example context_;
  std::unique_ptr<Data> data_;
};

}  // namespace convoy
