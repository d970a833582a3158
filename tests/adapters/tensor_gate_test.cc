#include "adapters/torch/gate/tensor_gate.h"

#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/jit.h>
#include <torch/torch.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

#include "adapters/torch/gate/dispatch_keys.h"
#include "convoy/torch/tensors.h"

namespace convoy::test {
namespace {

class TensorGateTest : public ::testing::Test {
 protected:
  using enum TensorGate::Stops;

  // The callback stands for background work that fills the tensor with twos.
  TensorGate Close(TensorGate::Stops stops) {
    calls_ = 0;
    gated_.data().fill_(1);
    return {{&gated_, 1}, stops, [this] {
              ++calls_;
              gated_.data().fill_(2);
            }};
  }

  static bool KeyIsOn() { return c10::impl::tls_is_dispatch_key_included(kGateKey); }

  at::Tensor flat_ = torch::ones({8});
  at::Tensor gated_ = flat_.narrow(0, 0, 4).view({2, 2});
  int calls_ = 0;
};

TEST_F(TensorGateTest, TheFirstUseWaitsAndTheKeyIsThenOff) {
  const TensorGate gate = Close(kAnyUse);
  EXPECT_EQ(torch::ones({3}).mul_(2).sum().item<float>(), 6);
  EXPECT_TRUE(gate.is_closed() && KeyIsOn());
  EXPECT_EQ(torch::cat({torch::zeros({1, 2}), gated_}).sum().item<float>(), 8);
  EXPECT_EQ(gated_.sum().item<float>(), 8);
  EXPECT_EQ(calls_, 1);
  EXPECT_FALSE(gate.is_closed() || KeyIsOn());
}

TEST_F(TensorGateTest, ANeighbourInTheSameStorageMayBeRead) {
  const at::Tensor neighbour = flat_.narrow(0, 4, 4);
  const TensorGate gate = Close(kAnyUse);
  EXPECT_EQ(neighbour.sum().item<float>(), 4);
  EXPECT_EQ(calls_, 0);
}

TEST_F(TensorGateTest, AGateForWritesLetsReadsThroughAndStopsEveryKindOfWrite) {
  namespace functional = torch::nn::functional;
  const std::map<std::string, std::function<void()>> writes = {
      {"in place", [&] { gated_.clamp_(0, 1); }},
      {"an alias", [&] { gated_.data()[1].zero_(); }},
      {"out", [&] { torch::add_out(gated_, torch::ones({2, 2}), torch::ones({2, 2})); }},
      {"a list", [&] { at::_foreach_mul_({gated_}, 3); }},
      {"a view for convoy", [&] { ViewOf(gated_); }},
      {"max_norm",
       [&] {
         functional::embedding(torch::zeros({1}, at::kLong), gated_,
                               functional::EmbeddingFuncOptions().max_norm(0.5));
       }},
      {"statistics", [&] {
         torch::batch_norm(torch::rand({3, 2}), {}, {}, gated_[0], gated_[1], true, 0.1, 1e-5,
                           false);
       }}};
  for (const auto& [name, write] : writes) {
    const TensorGate gate = Close(kWrites);
    EXPECT_EQ(gated_.t().mm(gated_).sum().item<float>(), 8) << name;
    write();
    EXPECT_EQ(calls_, 1) << name;
  }
}

TEST_F(TensorGateTest, StopsTheBackwardPass) {
  const at::Tensor x = torch::ones({2, 2}, torch::requires_grad());
  const at::Tensor loss = x.mul(gated_).sum();
  const TensorGate gate = Close(kAnyUse);
  loss.backward();
  EXPECT_EQ(x.grad().sum().item<float>(), 8);
  EXPECT_FALSE(KeyIsOn());
}

TEST_F(TensorGateTest, StopsAnOpUnderAutocast) {
  const TensorGate gate = Close(kAnyUse);
  c10::impl::tls_set_dispatch_key_excluded(c10::DispatchKey::AutocastCPU, false);
  const at::Tensor product = torch::ones({2, 2}).mm(gated_);
  c10::impl::tls_set_dispatch_key_excluded(c10::DispatchKey::AutocastCPU, true);
  EXPECT_EQ(product.scalar_type(), at::kBFloat16);
  EXPECT_EQ(product.sum().item<float>(), 16);
}

TEST_F(TensorGateTest, StopsTorchScript) {
  const auto unit = torch::jit::compile(
      "def read(x):\n  return x * x + x\n"
      "def write(x):\n  return x.add_(1)\n");
  TensorGate gate = Close(kWrites);
  EXPECT_EQ(unit->run_method("read", gated_).toTensor().sum().item<float>(), 8);
  EXPECT_EQ(unit->run_method("write", gated_).toTensor().sum().item<float>(), 12);
  // A fused kernel would show no op, so even a function that is given other tensors must wait.
  gate = Close(kAnyUse);
  unit->run_method("read", torch::ones({2}));
  EXPECT_EQ(calls_, 1);
  gate = TensorGate({&gated_, 1}, kAnyUse, [] { throw std::runtime_error("lost"); });
  EXPECT_THROW(unit->run_method("read", gated_), std::runtime_error);
}

TEST_F(TensorGateTest, TheOpThrowsWhatTheCallbackThrows) {
  const TensorGate gate({&gated_, 1}, kWrites, [] { throw std::range_error("lost"); });
  EXPECT_THROW(gated_.zero_(), std::range_error);
  EXPECT_EQ(gated_.sum().item<float>(), 4);
  EXPECT_FALSE(gate.is_closed());
}

TEST_F(TensorGateTest, MayBePassedOrOpenedEarlyByAnyThread) {
  Close(kAnyUse).Pass();
  EXPECT_EQ(calls_, 1);
  const TensorGate gate = Close(kAnyUse);
  std::thread([&] { gate.Open(); }).join();
  EXPECT_EQ(gated_.sum().item<float>(), 4);
  EXPECT_FALSE(KeyIsOn());
}

}  // namespace
}  // namespace convoy::test
