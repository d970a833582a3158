#include "convoy/torch/autocast.h"

#include <torch/types.h>
#include <torch/utils.h>
#include <torch/version.h>

#include <thread>

#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

class AutocastTest : public ::testing::Test {
 protected:
  static constexpr bool kHasFloat16 = (TORCH_VERSION_MAJOR * 100) + TORCH_VERSION_MINOR >= 202;

  at::Tensor Product() const { return torch::ones({1, 2}).mm(weight_); }
  std::string ProductType() const { return c10::toString(Product().scalar_type()); }

  static absl::Status Refusal(c10::Device device, at::ScalarType dtype, bool enabled = true) {
    try {
      const Autocast autocast(device, dtype, enabled);
      return absl::OkStatus();
    } catch (const absl::BadStatusOrAccess& error) {
      return error.status();
    }
  }

  at::Tensor weight_ = torch::ones({2, 1}, torch::requires_grad());
};

TEST_F(AutocastTest, ScopesNestAndRestoreWhatTheyFound) {
  {
    const Autocast outer(at::kCPU);
    EXPECT_EQ(ProductType(), "BFloat16");
    {
      const Autocast off(at::kCPU, at::kBFloat16, /*enabled=*/false);
      EXPECT_EQ(ProductType(), "Float");
      const Autocast on_again(at::kCPU);
      EXPECT_EQ(ProductType(), "BFloat16");
    }
    EXPECT_EQ(ProductType(), "BFloat16");
    std::thread([&] { EXPECT_EQ(ProductType(), "Float"); }).join();
  }
  EXPECT_EQ(ProductType(), "Float");
  const Autocast on_gpus(at::kCUDA, at::kHalf);
  EXPECT_EQ(ProductType(), "Float");
}

TEST_F(AutocastTest, TheWeightsCopyLastsUntilTheOutermostScopeEnds) {
  const auto forward = [&] {
    const Autocast autocast(at::kCPU);
    return Product().item<float>();
  };
  {
    const Autocast outer(at::kCPU);
    EXPECT_EQ(forward(), 2);
    weight_.detach().fill_(4);
    EXPECT_EQ(forward(), 2);
  }
  EXPECT_EQ(forward(), 8);
}

TEST_F(AutocastTest, AnInnerScopeMayHaveAnotherDtype) {
  if (!kHasFloat16) GTEST_SKIP() << "This libtorch has no float16 autocast on the CPU.";
  const Autocast outer(at::kCPU);
  EXPECT_EQ(ProductType(), "BFloat16");
  {
    const Autocast inner(at::kCPU, at::kHalf);
    EXPECT_EQ(ProductType(), "Half");
  }
  EXPECT_EQ(ProductType(), "BFloat16");
}

TEST_F(AutocastTest, RefusesWhatLibtorchCannotDo) {
  using enum absl::StatusCode;
  EXPECT_THAT(Refusal(at::kCPU, at::kDouble), FailsWith(kInvalidArgument, "Give torch::kBFloat16"));
  EXPECT_THAT(Refusal(at::kMeta, at::kBFloat16), FailsWith(kInvalidArgument, "the device meta"));
  EXPECT_THAT(Refusal(at::kCPU, at::kHalf, /*enabled=*/false), IsOk());
  if (!kHasFloat16) {
    EXPECT_THAT(Refusal(at::kCPU, at::kHalf), FailsWith(kFailedPrecondition, "Use bfloat16"));
  }
  EXPECT_EQ(ProductType(), "Float");
}

}  // namespace
}  // namespace convoy::test
