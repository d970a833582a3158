#include "monitored/metric_sums.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/macros.h"

namespace convoy {

void MetricSums::Sum::Add(const Sum& other) {
  const bool stays_constant = weight == 0 || constant == other.constant;
  constant = stays_constant ? other.constant : std::numeric_limits<double>::quiet_NaN();
  weight += other.weight;
  weighted_values += other.weighted_values;
}

void MetricSums::Add(const std::string& name, double value, double weight) {
  if (weight == 0) return;
  sums_[name].Add({.weight = weight, .weighted_values = weight * value, .constant = value});
}

std::string MetricSums::Describe(const MetricLog::Source& source) {
  if (source.instance != nullptr) return absl::StrCat("convoy's ", std::string(source.name));
  if (source.name.empty()) return "a step listener";
  return absl::StrCat("op '", std::string(source.name), "'");
}

absl::StatusOr<std::vector<std::string>> MetricSums::NameEntries(const MetricLog& log) {
  std::map<std::string, std::vector<const void*>> instances;
  std::map<std::string, MetricLog::Source> sources;
  std::vector<std::string> names;
  for (const MetricLog::Entry& entry : log.entries_) {
    const MetricLog::Source& source = entry.source;
    std::string& name = names.emplace_back(entry.name);
    if (source.instance != nullptr) {
      std::vector<const void*>& known = instances[name];
      const auto place = std::ranges::find(known, source.instance) - known.begin();
      if (place == std::ssize(known)) known.push_back(source.instance);
      if (place > 0) absl::StrAppend(&name, "_", place + 1);
    }
    const MetricLog::Source& first = sources.try_emplace(name, source).first->second;
    if (first.name != source.name || first.instance != source.instance) {
      return absl::InvalidArgumentError(
          absl::StrCat("Both ", Describe(first), " and ", Describe(source), " log '", name,
                       "', and their values would be averaged. Give each a name of its own."));
    }
  }
  return names;
}

bool MetricSums::HasLogged(const MetricLog& log, const std::string& name) {
  return std::ranges::count(log.entries_, name, &MetricLog::Entry::name) > 0;
}

absl::StatusOr<std::set<std::string>> MetricSums::NamesIn(const Step& step) {
  CONVOY_ASSIGN_OR_RETURN(const std::vector<std::string> logged, NameEntries(step));
  std::set<std::string> names(logged.begin(), logged.end());
  names.insert(step.loss_op().name());
  return names;
}

absl::Status MetricSums::Add(const MetricLog& log, double samples) {
  CONVOY_ASSIGN_OR_RETURN(const std::vector<std::string> names, NameEntries(log));
  for (size_t i = 0; i < names.size(); ++i) {
    const MetricLog::Entry& entry = log.entries_[i];
    if (!Wants(names[i])) continue;
    const auto refuse = [&](absl::string_view problem) {
      return absl::InvalidArgumentError(absl::StrCat("The metric '", entry.name, "' ", problem));
    };
    const std::optional<double> value = entry.value.Scalar();
    const double weight = entry.weight.value_or(samples);
    if (!value) return refuse("is no scalar. Log a number, or a tensor with one element.");
    if (!std::isfinite(weight) || weight < 0) return refuse("needs a finite weight of 0 or more.");
    if (absl::StrContains(entry.name, '\0')) return refuse("has a NUL byte in its name.");
    Add(names[i], *value, weight);
  }
  return absl::OkStatus();
}

absl::Status MetricSums::Add(const Step& step) {
  if (const std::string name = step.loss_op().name(); Wants(name)) {
    const std::optional<double> loss = step.loss();
    if (loss && HasLogged(step, name)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The value of op '", name, "' is logged under its name, and the step logs '", name,
          "' too, so the two would be averaged. Remove that Log, or give it another name."));
    }
    if (loss) Add(name, *loss, step.samples());
  }
  return Add(step, step.samples());
}

absl::StatusOr<Metrics> MetricSums::Reduce(Communicator& communicator) const {
  // Names travel too, since the ranks need not have logged the same ones.
  std::string own;
  for (const auto& [name, sum] : sums_) {
    own.append(name).push_back('\0');
    own.append(reinterpret_cast<const char*>(&sum), sizeof(sum));
  }
  CONVOY_ASSIGN_OR_RETURN(const auto messages, communicator.AllGatherStrings(own));

  MetricSums totals;
  for (const std::string& message : messages) {
    for (size_t at = 0; at < message.size(); at += sizeof(Sum)) {
      const std::string name = &message[at];
      at += name.size() + 1;
      Sum sum;
      std::memcpy(&sum, &message[at], sizeof(sum));
      totals.sums_[name].Add(sum);
    }
  }
  return totals.Means();
}

Metrics MetricSums::Means() const {
  Metrics means;
  for (const auto& [name, sum] : sums_) {
    means[name] = std::isnan(sum.constant) ? sum.weighted_values / sum.weight : sum.constant;
  }
  return means;
}

}  // namespace convoy
