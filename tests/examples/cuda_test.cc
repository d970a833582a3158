// examples/cuda on the host, whose arithmetic is the GPU's.
#include <numeric>

#include "examples/cuda/network.h"
#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/support/process.h"

namespace convoy::test {
namespace {

TEST(CudaExampleTest, GradientsMatchFiniteDifferences) {
  std::vector<int64_t> points(7);
  std::iota(points.begin(), points.end(), 100);
  spirals::HostDevice host;
  spirals::Network network(host, /*seed=*/3, points.size());
  network.Score(points);
  std::vector<size_t> order;
  network.Backward([&](size_t layer) { order.push_back(layer); });
  EXPECT_THAT(order, ::testing::ElementsAre(2, 1, 0));

  constexpr float kStep = 0.02F;
  double largest = 0;
  for (size_t i = 0; i < network.size(); ++i) {
    float& parameter = network.parameters()[i];
    const auto loss_at = [&, original = parameter](float shift) {
      parameter = original + shift;
      network.Score(points);
      parameter = original;
      return *reinterpret_cast<const float*>(network.loss().data());
    };
    const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
    ASSERT_NEAR(network.gradients()[i], slope, 2e-4) << "parameter " << i;
    largest = std::max(largest, std::abs(slope));
  }
  EXPECT_GT(largest, 0.05);
}

class CudaExampleMpiTest : public ::testing::Test {
 protected:
  nlohmann::json Train(int ranks, const std::string& run, const std::string& steps) const {
    const ProcessResult result =
        RunProcess(UnderMpirun(ranks, {CONVOY_CUDA_EXAMPLE, "--device", "cpu", "--json", "--batch",
                                       "95", "--steps", steps, "--run-dir", folder_ / run}));
    EXPECT_EQ(result.exit_code, 0) << result;
    return nlohmann::json::parse(result.out);
  }

  TempDirectory folder_;
};

TEST_F(CudaExampleMpiTest, TwoRanksLearnTheSpirals) {
  EXPECT_GT(Train(2, "run", "600").at("accuracy"), 0.95);
}

TEST_F(CudaExampleMpiTest, RanksWithUnevenSharesAndSlicesMatchOne) {
  const double alone = Train(1, "alone", "40").at("loss");
  Train(2, "several", "20");
  const nlohmann::json resumed = Train(4, "several", "40");
  EXPECT_EQ(resumed.at("resumed_from"), 20);
  EXPECT_NEAR(resumed.at("loss"), alone, 1e-4);
}

}  // namespace
}  // namespace convoy::test
