#include "cli/model_description.h"

#include <filesystem>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/internal/hugging_face.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

using TextOrNone = absl::StatusOr<std::optional<std::string>>;

TextOrNone ReadTextEntry(TensorSource& source, const std::string& name) {
  const auto found = source.contents().tensors.find(name);
  if (found == source.contents().tensors.end()) return std::nullopt;
  std::string text(found->second.bytes(), '\0');
  CONVOY_RETURN_IF_ERROR(source.Read(name, std::as_writable_bytes(std::span(text))));
  return text;
}

TextOrNone ReadConfigBeside(FileSystem& files, const std::filesystem::path& weights) {
  const std::string name = weights.filename();
  if (name != hugging_face::kWeightsName && name != hugging_face::kIndexName) return std::nullopt;
  const auto file = files.OpenForReading(weights.parent_path() / hugging_face::kConfigName);
  if (absl::IsNotFound(file.status())) return std::nullopt;
  CONVOY_RETURN_IF_ERROR(file.status());
  CONVOY_ASSIGN_OR_RETURN(std::string text, ReadUpTo(**file, (*file)->size()));
  return text;
}

}  // namespace

absl::StatusOr<ModelDescription> DescribeModel(TensorSource& source, FileSystem& files,
                                               const std::vector<std::string>& prefixes) {
  ModelDescription model;
  for (const std::string& prefix : prefixes) {
    if (prefix.empty()) {
      CONVOY_ASSIGN_OR_RETURN(model.config, ReadConfigBeside(files, source.contents().path));
      continue;
    }
    const std::string entry =
        absl::StrCat("optional/", absl::StripSuffix(absl::StripSuffix(prefix, "/"), "_average"));
    CONVOY_ASSIGN_OR_RETURN(auto config, ReadTextEntry(source, entry + "_config"));
    if (config) model.config = std::move(config);
    CONVOY_ASSIGN_OR_RETURN(const auto tied, ReadTextEntry(source, entry + "_tied"));
    try {
      if (tied) model.tied = nlohmann::json::parse(*tied).get<decltype(model.tied)>();
    } catch (const nlohmann::json::exception&) {
      return absl::DataLossError(absl::StrCat("'", entry, "_tied' of ",
                                              source.contents().path.string(),
                                              " is no list of tied names. Export to one file."));
    }
  }
  return model;
}

}  // namespace convoy
