#include "input/tokens/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace convoy {

absl::StatusOr<std::vector<int64_t>> WholeWeights(const std::vector<double>& weights) {
  for (const double weight : weights) {
    if (weight == 0 || (weight >= 1e-18 && weight <= 1e18)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("A corpus has the weight ", weight, ". Give 0, or 1e-18 to 1e18."));
  }
  const double largest = std::ranges::max(weights);
  if (largest == 0) return absl::InvalidArgumentError("All weights are 0. Raise one.");
  double scale = 1;
  while (largest * scale < 1e11) scale *= 10;
  while (largest * scale >= 1e13) scale /= 10;

  std::vector<int64_t> whole;
  int64_t divisor = 0;
  for (const double weight : weights) {
    divisor = std::gcd(divisor, whole.emplace_back(std::llround(weight * scale)));
    if (weight == 0 || whole.back() > 0) continue;
    return absl::InvalidArgumentError(absl::StrCat("The weight ", weight, " is too small beside ",
                                                   largest, ". Raise it, or give 0."));
  }
  for (int64_t& weight : whole) weight /= divisor;
  return whole;
}

// This is Balinski and Young's quota method. Among the corpora that would stay within their share,
// rounded up, it takes the one that is due soonest.
size_t NextOfBlend(const std::vector<int64_t>& weights, const std::vector<int64_t>& counts) {
  using Wide = __int128_t;
  const int64_t total = std::reduce(weights.begin(), weights.end());
  const int64_t samples = std::reduce(counts.begin(), counts.end()) + 1;
  const size_t none = weights.size();
  size_t best = none;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (Wide{counts[i]} * total >= Wide{samples} * weights[i]) continue;
    if (best == none || Wide{counts[i] + 1} * weights[best] < Wide{counts[best] + 1} * weights[i]) {
      best = i;
    }
  }
  return best;
}

}  // namespace convoy
