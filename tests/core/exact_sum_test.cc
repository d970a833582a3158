// ExactSum, and the sum of squares that is built on it.
#include "core/internal/exact_sum.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "collectives/internal/memory.h"
#include "core/internal/exact_squares.h"
#include "gtest/gtest.h"

namespace convoy::test {
namespace {

double ExactTotalOf(const std::vector<double>& terms) {
  ExactSum sum;
  for (const double term : terms) sum.Add(term);
  return sum.Total();
}

TEST(ExactSumTest, OneTermComesBackAsItIs) {
  using Limits = std::numeric_limits<double>;
  for (const double term : {0.0, 0.1, -1e300, 3e-310, Limits::max(), Limits::denorm_min()}) {
    EXPECT_EQ(ExactTotalOf({term}), term);
  }
}

TEST(ExactSumTest, NothingIsLostBesideALargeTermThatCancels) {
  EXPECT_EQ(ExactTotalOf({1e100, 0.3, -1e100}), 0.3);
}

TEST(ExactSumTest, TermsThatAreNotFiniteShow) {
  EXPECT_EQ(ExactTotalOf({1, INFINITY}), INFINITY);
  EXPECT_TRUE(std::isnan(ExactTotalOf({INFINITY, 1, -INFINITY})));
  EXPECT_TRUE(std::isnan(ExactTotalOf({NAN, 1})));
}

TEST(ExactSumTest, TheOrderOfTheTermsChangesNoBit) {
  std::mt19937 random(1);
  std::vector<double> terms(1000);
  for (double& term : terms) {
    term = std::ldexp(std::normal_distribution()(random), static_cast<int>(random() % 60));
  }
  const double first = ExactTotalOf(terms);
  for (int i = 0; i < 10; ++i) {
    std::ranges::shuffle(terms, random);
    EXPECT_EQ(ExactTotalOf(terms), first);
  }
}

TEST(ExactSumTest, TheSquaresOfATensorDoNotDependOnItsSlices) {
  std::mt19937 random(1);
  std::vector<float> values(1003);
  double expected = 0;
  for (float& value : values) {
    value = std::normal_distribution<float>()(random);
    expected += SquareOf(value);
  }
  std::vector<double> totals;
  for (const int ranks : {1, 2, 3, 7, 100}) {
    ExactSum total;
    for (int rank = 0; rank < ranks; ++rank) {
      const RankSlice slice = RankSlice::Of(values.size(), rank, ranks);
      ExactSum own;
      EXPECT_TRUE(AddSquaresExactly({values.data() + slice.first, slice.count},
                                    {0, slice.count, kSliceGranule}, own));
      AddAtomically(own, total);
    }
    totals.push_back(total.Total());
    EXPECT_EQ(totals.back(), totals.front());
  }
  EXPECT_NEAR(totals.front(), expected, 1e-10);
}

}  // namespace
}  // namespace convoy::test
