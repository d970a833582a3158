#include <algorithm>
#include <filesystem>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "checkpoint/internal/hugging_face.h"
#include "cli/commands.h"
#include "cli/export_file.h"
#include "cli/export_folder.h"
#include "cli/model_description.h"
#include "cli/sources.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"
#include "remote/internal/object_file_system.h"

namespace convoy {
namespace {

using Contents = TensorSource::Contents;

constexpr uint64_t kDefaultShardBytes = 5'000'000'000;
constexpr const char* kDefaultModel = "model/";

bool IsToFolder(const ExportOptions& options) { return options.output.ends_with('/'); }

bool HasTensorUnder(const Contents& contents, const std::string& prefix) {
  const auto first = contents.tensors.lower_bound(prefix);
  return first != contents.tensors.end() && absl::StartsWith(first->first, prefix);
}

// Completes the prefix "model" to "model/" or "model." if such tensors exist, so that it does not
// also select "model_ema/".
absl::StatusOr<std::string> CompletePrefix(const Contents& contents, const std::string& only) {
  if (only.empty()) return only;
  for (const std::string& prefix : {only + "/", only + ".", only}) {
    if (HasTensorUnder(contents, prefix)) return prefix;
  }
  return absl::NotFoundError(
      absl::StrCat(contents.path.string(), " has no tensor under '", only,
                   "'. Give --only a prefix of the names that `convoy inspect` lists."));
}

absl::StatusOr<std::vector<std::string>> ChoosePrefixes(const Contents& contents,
                                                        const ExportOptions& options) {
  std::vector<std::string> prefixes = options.only;
  if (prefixes.empty()) {
    // A folder holds a model, and not the optimizer and the other state of a checkpoint.
    const bool takes_model = IsToFolder(options) && contents.format == kCheckpointFormat;
    prefixes.emplace_back(takes_model ? kDefaultModel : "");
  }
  for (std::string& prefix : prefixes) {
    CONVOY_ASSIGN_OR_RETURN(prefix, CompletePrefix(contents, prefix));
  }
  return prefixes;
}

ExportedNames NamesUnder(const Contents& contents, const std::vector<std::string>& prefixes) {
  ExportedNames names;
  for (const std::string& prefix : prefixes) {
    for (const auto& [name, spec] : contents.tensors) {
      // A name that equals the prefix is kept whole.
      if (name.starts_with(prefix))
        names[name == prefix ? name : name.substr(prefix.size())] = name;
    }
  }
  return names;
}

// Removes from `names` those that from_pretrained does not expect, and writes the rest.
absl::Status ExportModel(TensorSource& source, const std::vector<std::string>& prefixes,
                         const ExportOptions& options, ExportedNames& names) {
  // A save in the middle of gradient accumulation has a parameter's gradient as PARAMETER/grad.
  if (source.contents().format == kCheckpointFormat) {
    for (const auto& [name, in_source] : names) names.erase(name + "/grad");
  }
  CONVOY_ASSIGN_OR_RETURN(const ModelDescription model,
                          DescribeModel(source, *PlaceOf(options.source).files, prefixes));
  for (const std::vector<std::string>& group : model.tied) {
    // Without a config the model is not one of transformers, and its loader may need every name.
    if (!model.config || group.empty() || !names.contains(group.front())) continue;
    for (size_t i = 1; i < group.size(); ++i) names.erase(group[i]);
  }
  const auto folder = std::filesystem::path(options.output).parent_path();
  CONVOY_RETURN_IF_ERROR(ExportFolder(source, names, model.config,
                                      options.shard_bytes.value_or(kDefaultShardBytes), folder));
  if (!model.config) {
    const auto config = folder / hugging_face::kConfigName;
    std::error_code error;
    std::cerr << "convoy: the source has no Hugging Face config for these tensors. from_pretrained "
              << (exists(config, error) ? "will use the one that was already in " : "needs one as ")
              << config.string() << '\n';
  }
  return absl::OkStatus();
}

// Prints a note if the export leaves out a weight average. The run's evaluations scored that
// average, and not the weights under the model's own name.
void NoteAverageThatIsLeftOut(const Contents& contents, const std::vector<std::string>& prefixes,
                              const ExportOptions& options) {
  for (const std::string& prefix : prefixes) {
    const std::string average = absl::StrCat(absl::StripSuffix(prefix, "/"), "_average/");
    if (!HasTensorUnder(contents, average) || std::ranges::count(prefixes, average) > 0) continue;
    std::cerr << "convoy: these are the raw weights. For their average, which the run's "
                 "evaluations have scored, add --only "
              << (options.only.empty() ? prefix + " --only " : "") << Printable(average) << '\n';
  }
}

}  // namespace

absl::StatusOr<int> Export(const ExportOptions& options) {
  if (options.shard_bytes && !IsToFolder(options)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--shard-size needs a folder to export into. End '", options.output, "' with a /."));
  }
  CONVOY_ASSIGN_OR_RETURN(const std::optional<int64_t> step,
                          ChooseStep(options.source, options.step, options.best));
  CONVOY_ASSIGN_OR_RETURN(const auto source, OpenSource(options.source, step));
  const Contents& contents = source->contents();
  CONVOY_ASSIGN_OR_RETURN(const auto prefixes, ChoosePrefixes(contents, options));
  ExportedNames names = NamesUnder(contents, prefixes);
  CONVOY_RETURN_IF_ERROR(Prefix(absl::StrCat("Nothing was exported to ", options.output, ": "),
                                IsToFolder(options) ? ExportModel(*source, prefixes, options, names)
                                                    : ExportFile(*source, names, options.output)));
  for (const std::string& prefix : prefixes) NoteSkipped(*source, prefix);
  NoteAverageThatIsLeftOut(contents, prefixes, options);
  std::cout << "Exported " << Counted(names.size(), "tensor") << " of " << contents.path.string()
            << " to " << options.output << '\n';
  return 0;
}

}  // namespace convoy
