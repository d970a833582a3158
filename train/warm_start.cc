#include "train/warm_start.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/warm_start.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "state/internal/warm_start.h"

namespace convoy::train {
namespace {

using Names = std::set<std::string>;

// Returns the prefix, such as "transformer.", whose removal turns the most of `longer` into names
// of `shorter`. It is empty if there is none, or if two are equally good.
std::string FindExtraPrefix(const Names& longer, const Names& shorter) {
  std::map<std::string, int> matches;
  for (const std::string& name : longer) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      if (shorter.contains(name.substr(dot + 1))) ++matches[name.substr(0, dot + 1)];
    }
  }
  if (matches.empty()) return "";
  const auto count = &decltype(matches)::value_type::second;
  const auto best = std::ranges::max_element(matches, {}, count);
  return std::ranges::count(matches, best->second, count) == 1 ? best->first : "";
}

// If the source has none of the names that are `wanted`, this looks for a prefix that explains it.
void AdaptToPrefix(const Names& wanted, const TensorSource::Contents& source, const Job& job,
                   WarmStartOptions& options) {
  Names stored;
  for (const auto& [name, spec] : source.tensors) {
    if (!name.starts_with(options.source_prefix)) continue;
    stored.insert(name.substr(options.source_prefix.size()));
  }
  if (std::ranges::any_of(wanted, [&](const auto& name) { return stored.contains(name); })) return;

  if (const std::string ours = FindExtraPrefix(wanted, stored); !ours.empty()) {
    job.log().Info(absl::StrFormat("The warm start fills the part '%s' of the model.", ours));
    options.source_name = [ours](const std::string& name) {
      return name.starts_with(ours) ? name.substr(ours.size()) : name;
    };
  } else if (const std::string theirs = FindExtraPrefix(stored, wanted); !theirs.empty()) {
    job.log().Info(
        absl::StrFormat("The warm start reads the part '%s' of its source.", Printable(theirs)));
    options.source_prefix += theirs;
  }
}

}  // namespace

absl::Status AddWarmStart(Scaffold& scaffold, const Flags& flags,
                          const std::vector<std::string>& names) {
  if (flags.warm_start.empty()) return absl::OkStatus();
  Names wanted(names.begin(), names.end());
  for (const std::string& start : flags.warm_start_skip) {
    const auto is_skipped = [&](const std::string& name) { return name.starts_with(start); };
    if (std::ranges::none_of(names, is_skipped)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--warm-start-skip '%s' matches no tensor. Give the start of a name in the model's "
          "state_dict, such as '%s'.",
          start, names.front()));
    }
    std::erase_if(wanted, is_skipped);
  }
  scaffold.startup().init_fn = [path = flags.warm_start, skip = flags.warm_start_skip,
                                wanted = std::move(wanted)](Scaffold& fresh,
                                                            Session&) -> absl::Status {
    CONVOY_ASSIGN_OR_RETURN(const auto source, OpenWarmStart(fresh.job(), path));
    const bool is_run = source->contents().format == "convoy checkpoint";
    WarmStartOptions options{
        .into = "model/", .source_prefix = is_run ? "model/" : "", .skip = skip};
    AdaptToPrefix(wanted, source->contents(), fresh.job(), options);
    return WarmStart(fresh, *source, options).status();
  };
  return absl::OkStatus();
}

}  // namespace convoy::train
