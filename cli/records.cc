#include "convoy/input/records.h"

#include <cmath>
#include <iostream>

#include "absl/strings/escaping.h"
#include "cli/commands.h"
#include "convoy/input/example.h"
#include "core/internal/macros.h"
#include "core/internal/wording.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

using nlohmann::json;

json ToJson(absl::string_view bytes) { return absl::Base64Escape(bytes); }
json ToJson(int64_t number) { return number; }

json ToJson(float number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return double{number};
}

template <typename List>
json Labelled(const char* kind, const absl::StatusOr<List>& list) {
  json labelled = {{kind, json::array()}};
  json& values = labelled[kind];
  for (const auto& value : list.value()) values.push_back(ToJson(value));
  return labelled;
}

json ToJson(const Feature& feature) {
  switch (feature.kind()) {
    case Feature::Kind::kBytes:
      return Labelled("bytes", feature.Strings());
    case Feature::Kind::kFloat:
      return Labelled("float", feature.Floats());
    case Feature::Kind::kInt64:
      return Labelled("int64", feature.Int64s());
    default:
      return json::object();
  }
}

json ToJson(const Example& example) {
  json features = json::object();
  for (const std::string& name : example.names()) features[name] = ToJson(example[name]);
  return features;
}

json ToJson(const SequenceExample& example) {
  json lists = json::object();
  for (const std::string& name : example.list_names()) {
    json& list = lists[name] = json::array();
    const std::vector<Feature> features = example.List(name).value();
    for (const Feature& feature : features) list.push_back(ToJson(feature));
  }
  return {{"context", ToJson(example.context())}, {"feature_lists", std::move(lists)}};
}

template <typename Message>
absl::Status PrintAll(RecordReader& reader) {
  Message message;
  while (std::cout) {
    const absl::StatusOr<Record> record = reader.Next();
    if (IsEndOfInput(record.status())) break;
    CONVOY_RETURN_IF_ERROR(record.status());
    CONVOY_RETURN_IF_ERROR(message.Parse(*record));
    std::cout << ToJson(message).dump(-1, ' ', false, json::error_handler_t::replace) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> PrintRecords(const RecordsOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(RecordReader reader,
                          RecordReader::Open(options.file, {.skip_damaged = options.skip_damaged}));
  CONVOY_RETURN_IF_ERROR(options.sequence ? PrintAll<SequenceExample>(reader)
                                          : PrintAll<Example>(reader));
  if (reader.damaged() > 0) {
    std::cerr << "Skipped " << Counted(reader.damaged(), "damaged record") << ".\n";
  }
  return 0;
}

}  // namespace convoy
