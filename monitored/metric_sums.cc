#include "monitored/metric_sums.h"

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

absl::Status MetricSums::Add(const MetricLog& log, double samples) {
  for (const MetricLog::Entry& entry : log.entries_) {
    if (!Wants(entry.name)) continue;
    const auto refuse = [&](absl::string_view problem) {
      return absl::InvalidArgumentError(absl::StrCat("The metric '", entry.name, "' ", problem));
    };
    const std::optional<double> value = entry.value.Scalar();
    const double weight = entry.weight.value_or(samples);
    if (!value) return refuse("is no scalar. Log a number, or a tensor with one element.");
    if (!std::isfinite(weight) || weight < 0) return refuse("needs a finite weight of 0 or more.");
    if (absl::StrContains(entry.name, '\0')) return refuse("has a NUL byte in its name.");
    Add(entry.name, *value, weight);
  }
  return absl::OkStatus();
}

absl::Status MetricSums::Add(const Step& step) {
  if (const std::string name = step.loss_op().name(); Wants(name)) {
    if (const std::optional<double> loss = step.loss()) Add(name, *loss, step.samples());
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
