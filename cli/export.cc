#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "checkpoint/internal/manifest.h"
#include "checkpoint/internal/safetensors.h"
#include "checkpoint/internal/tensorflow_prefix.h"
#include "cli/commands.h"
#include "cli/sources.h"
#include "cli/staged_file.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"

namespace convoy {
namespace {

using Path = std::filesystem::path;
using Contents = TensorSource::Contents;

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
  return absl::NotFoundError(absl::StrCat(contents.path.string(), " has no tensor under '", only,
                                          "'. `convoy inspect` lists the names."));
}

// Returns the output path with links resolved. It refuses any path that the export must not
// replace.
absl::StatusOr<Path> ResolveOutput(const Path& output, const Contents& source) {
  const auto refuse = [&](absl::string_view reason) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot export to '", output.string(), "': ", reason, ". Name another file."));
  };
  if (!output.has_filename()) return refuse("it is no file name");
  std::error_code error;
  Path path = weakly_canonical(absolute(output), error);
  if (error) return refuse(error.message());
  if (!is_directory(path.parent_path(), error)) return refuse("its directory does not exist");
  for (const Path& name : {path, absolute(output)}) {
    if (IsCheckpointFileName(name.filename().string()) &&
        IsCheckpoint(*MakePosixFileSystem(), name.parent_path())) {
      return refuse("it belongs to a convoy checkpoint");
    }
  }
  if (!exists(path, error)) return path;
  if (!is_regular_file(path, error)) return refuse("it is not a regular file");
  if (equivalent(path, source.path, error)) return refuse("it is the source");
  for (const Path& name : {path, output}) {
    if (const auto prefix = FindTensorFlowPrefix(name); !prefix.ok() || prefix->has_value()) {
      return refuse("it belongs to a TensorFlow checkpoint");
    }
  }
  return path;
}

// Pairs of a tensor's name in the output file and its name in the source.
using Renames = std::vector<std::pair<std::string, std::string>>;

// Selects and renames the tensors. Wider dtypes come first, which keeps every tensor aligned.
Renames NamesInFileOrder(const Contents& contents, const std::vector<std::string>& prefixes) {
  std::map<std::string, std::string> chosen;
  for (const std::string& prefix : prefixes) {
    for (const auto& [name, spec] : contents.tensors) {
      // A name that equals the prefix is kept whole.
      if (name.starts_with(prefix))
        chosen[name == prefix ? name : name.substr(prefix.size())] = name;
    }
  }
  Renames names(chosen.begin(), chosen.end());
  std::ranges::stable_sort(names, std::greater(), [&](const auto& name) {
    return DTypeBits(contents.tensors.at(name.second).dtype);
  });
  return names;
}

absl::Status Write(TensorSource& source, const Renames& names, const Path& path) {
  std::vector<SafetensorsEntry> entries;
  size_t largest = 0;
  for (const auto& [in_file, in_source] : names) {
    entries.push_back({in_file, source.contents().tensors.at(in_source)});
    largest = std::max(largest, entries.back().spec.bytes());
  }
  CONVOY_ASSIGN_OR_RETURN(const std::string header, EncodeSafetensorsHeader(entries));
  std::vector<std::byte> buffer(largest);

  CONVOY_ASSIGN_OR_RETURN(const auto file, StagedFile::Create(path));
  CONVOY_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(header))));
  for (size_t i = 0; i < names.size(); ++i) {
    const auto bytes = std::span(buffer).first(entries[i].spec.bytes());
    CONVOY_RETURN_IF_ERROR(source.Read(names[i].second, bytes));
    CONVOY_RETURN_IF_ERROR(file->Append(bytes));
  }
  return file->Commit();
}

// Prints a note if the export leaves out a weight average. The run's evaluations scored that
// average, and not the weights under the model's own name.
void NoteAverageThatIsLeftOut(const Contents& contents, const std::vector<std::string>& prefixes) {
  for (const std::string& prefix : prefixes) {
    const std::string average = absl::StrCat(absl::StripSuffix(prefix, "/"), "_average/");
    if (!HasTensorUnder(contents, average) || std::ranges::count(prefixes, average) > 0) continue;
    std::cerr << "convoy: these are the raw weights. For their average, which the run's "
                 "evaluations have scored, add --only "
              << Printable(average) << '\n';
  }
}

}  // namespace

absl::StatusOr<int> Export(const ExportOptions& options) {
  CONVOY_ASSIGN_OR_RETURN(const auto source, OpenSource(options.source, options.step));
  const Contents& contents = source->contents();
  CONVOY_ASSIGN_OR_RETURN(const Path path, ResolveOutput(options.output, contents));
  std::vector<std::string> prefixes = options.only;
  if (prefixes.empty()) prefixes.emplace_back();
  for (std::string& prefix : prefixes) {
    CONVOY_ASSIGN_OR_RETURN(prefix, CompletePrefix(contents, prefix));
  }
  const Renames names = NamesInFileOrder(contents, prefixes);
  CONVOY_RETURN_IF_ERROR(Prefix(absl::StrCat("Nothing was exported to ", options.output, ": "),
                                Write(*source, names, path)));
  for (const std::string& prefix : prefixes) NoteSkipped(*source, prefix);
  NoteAverageThatIsLeftOut(contents, prefixes);
  std::cout << "Exported " << Counted(names.size(), "tensor") << " of " << contents.path.string()
            << " to " << options.output << '\n';
  return 0;
}

}  // namespace convoy
