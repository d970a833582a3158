#include "adapters/torch/state/group_options.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "absl/strings/str_cat.h"

namespace convoy {
namespace {

std::string OptionKey(size_t group, const std::string& option) {
  return absl::StrCat(group, "/", option);
}

std::string MemberKey(const std::string& parameter) { return "group/" + parameter; }

}  // namespace

GroupOptions::GroupOptions(Job& job, torch::optim::Optimizer& optimizer, const OptimizerKind& kind,
                           const NamedTensors& parameters, const DataParallelOptions& options)
    : job_(job),
      optimizer_(optimizer),
      kind_(kind),
      name_(options.optimizer_name),
      restores_rates_(options.restore_learning_rate) {
  std::unordered_map<const void*, std::string> names;
  for (const auto& [name, tensor] : parameters) names[tensor.unsafeGetTensorImpl()] = name;
  for (const auto& group : optimizer.param_groups()) {
    std::vector<std::string>& members = members_.emplace_back();
    for (const at::Tensor& tensor : group.params()) {
      members.push_back(names.at(tensor.unsafeGetTensorImpl()));
    }
    rates_in_create_.push_back(group.options().get_lr());
  }
  values_ = std::make_shared<ProgramValues>(
      job,
      [&optimizer, &kind, members = members_] {
        ProgramValues::Values values;
        for (size_t i = 0; i < members.size(); ++i) {
          for (const auto& [option, value] :
               kind.NumbersOf(optimizer.param_groups().at(i).options())) {
            values[OptionKey(i, option)] = value;
          }
          for (const std::string& name : members[i])
            values[MemberKey(name)] = static_cast<double>(i);
        }
        return values;
      },
      [&optimizer, &kind, groups = members_.size()](const ProgramValues::Values& values) {
        for (size_t i = 0; i < groups; ++i) {
          torch::optim::OptimizerOptions& held = optimizer.param_groups().at(i).options();
          Numbers numbers = kind.NumbersOf(held);
          for (auto& [option, value] : numbers) value = values.at(OptionKey(i, option));
          kind.SetNumbers(held, numbers);
        }
      });
}

void GroupOptions::Save(StateWriter& writer, const std::string& prefix) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    kind_.SaveOptions(writer, prefix + OptionKey(i, ""), optimizer_.param_groups().at(i).options());
  }
}

absl::Status GroupOptions::Restore(StateReader& reader, const std::string& prefix) const {
  const std::vector<SavedGroup> saved = ReadSavedGroups(reader, prefix);
  if (saved.empty() || (!values_->were_saved() && saved.size() != members_.size())) {
    // The checkpoint belongs to another kind of optimizer, or its groups cannot be matched to
    // these.
    double rate = 0;
    if (!members_.empty()) reader.Read(prefix + OptionKey(saved.size(), "lr"), rate);
    return members_.empty() ? absl::OkStatus()
                            : absl::FailedPreconditionError(absl::StrCat(
                                  "it has ", members_.size(), " groups of ", kind_.name(),
                                  ", and the checkpoint ", saved.size()));
  }
  for (size_t group = 0; group < members_.size(); ++group) {
    const std::vector<size_t> sources = SourcesOf(group, saved.size());
    const Numbers chosen = Choose(group, sources.empty() ? nullptr : &saved[sources.front()]);
    for (const size_t source : sources) {
      if (Choose(group, &saved[source]) == chosen) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          Describe(group), " has parameters of the saved groups ", sources.front(), " and ", source,
          ", whose options have come to differ. Keep those in groups of their own, or go on with "
          "the program's learning rates by setting restore_learning_rate to false."));
    }
    kind_.SetNumbers(optimizer_.param_groups().at(group).options(), chosen);
    for (const size_t source : sources) LogChanges(group, saved[source], chosen);
  }
  return absl::OkStatus();
}

std::vector<GroupOptions::SavedGroup> GroupOptions::ReadSavedGroups(
    StateReader& reader, const std::string& prefix) const {
  std::vector<SavedGroup> groups;
  if (members_.empty()) return groups;
  // A checkpoint in the first release's format has no ProgramValues. It holds only "first_lr", the
  // learning rates that Create saw.
  const at::Tensor first_rates = ReadNewTensor(reader, "first_lr");
  const Numbers options = kind_.NumbersOf(optimizer_.param_groups().front().options());
  for (size_t i = 0; reader.Find(prefix + OptionKey(i, "lr")); ++i) {
    SavedGroup& group = groups.emplace_back();
    for (const auto& [option, unused] : options) {
      const at::Tensor value = ReadNewTensor(reader, prefix + OptionKey(i, option));
      if (!value.defined()) continue;
      const auto known = values_->saved(OptionKey(i, option));
      group.values[option] = value.item<double>();
      group.given[option] = known ? known->given : group.values[option];
    }
    if (!first_rates.defined() || std::cmp_greater_equal(i, first_rates.numel())) continue;
    const auto first = first_rates[static_cast<int64_t>(i)].item<double>();
    const bool is_unchanged = i < members_.size() && first == rates_in_create_[i];
    group.given["lr"] = is_unchanged ? values_->given(OptionKey(i, "lr")) : first;
  }
  return groups;
}

// Returns the indices of the saved groups that held this group's parameters.
std::vector<size_t> GroupOptions::SourcesOf(size_t group, size_t saved_groups) const {
  std::set<size_t> sources;
  if (!values_->were_saved() || members_[group].empty()) sources.insert(group);
  for (const std::string& name : members_[group]) {
    if (const auto was = values_->saved(MemberKey(name))) {
      sources.insert(static_cast<size_t>(was->value));
    }
  }
  return {sources.begin(), sources.lower_bound(saved_groups)};
}

GroupOptions::Numbers GroupOptions::Choose(size_t group, const SavedGroup* saved) const {
  Numbers chosen = kind_.NumbersOf(optimizer_.param_groups().at(group).options());
  for (auto& [option, value] : chosen) {
    const std::string key = OptionKey(group, option);
    value = values_->latest_given(key);
    if (saved == nullptr || !saved->values.contains(option)) continue;
    if (option != "lr" || !restores_rates_) {
      value = values_->Override(key, saved->given.at(option)).value_or(saved->values.at(option));
    } else if (*restores_rates_) {
      value = saved->values.at(option);
    }
  }
  return chosen;
}

void GroupOptions::LogChanges(size_t group, const SavedGroup& saved, const Numbers& chosen) const {
  if (!job_.is_chief()) return;
  for (const auto& [option, was] : saved.values) {
    if (chosen.at(option) == was) continue;
    job_.log().Info(absl::StrCat(Describe(group), " goes on with ", option, " = ",
                                 chosen.at(option),
                                 ", which the program gives. The checkpoint has ", was, "."));
  }
}

std::string GroupOptions::Describe(size_t group) const {
  return absl::StrCat(members_.size() > 1 ? absl::StrCat("Group ", group, " of '") : "'", name_,
                      "'");
}

}  // namespace convoy
