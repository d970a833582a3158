// Whatever a program does to its model after a save, the snapshot holds the state from before.
#include <torch/torch.h>

#include <functional>
#include <map>
#include <string>

#include "adapters/torch/gate/dispatch_keys.h"
#include "collectives/internal/gpu_copies.h"
#include "convoy/session_manager/session.h"
#include "convoy/testing/ranks.h"
#include "convoy/torch/data_parallel.h"
#include "session_manager/internal/scaffold_contents.h"
#include "state/snapshot.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

// No saving thread runs here, which is the worst case: the copy is pending until a write forces it.
struct Lender {
  explicit Lender(bool sharded)
      : replica(DataParallel::Create(
                    scaffold, {{{"w", weight}}}, adam,
                    {.shard_optimizer = sharded, .average_decay = 0.5, .masters = masters})
                    .value()),
        train(scaffold.AddTrainOp("train",
                                  [this](Step& step) {
                                    weight.square().sum().backward();
                                    replica.Update(step);
                                  })),
        session(Session::Create(scaffold)) {
    for (int i = 0; i < 2; ++i) EXPECT_OK(session->Run(train));
  }

  static std::map<std::string, std::string> BytesOf(const Snapshot& snapshot) {
    std::map<std::string, std::string> all;
    for (const Snapshot::Entry& entry : snapshot.entries()) {
      all[entry.name].assign(reinterpret_cast<char*>(snapshot.bytes(entry).data()), entry.size);
    }
    return all;
  }

  void ExpectSnapshotToSurvive(const std::function<void(Lender&)>& write) {
    const StateList& states = scaffold.contents().saved;
    PageBuffer buffer;
    const auto before = BytesOf(Snapshot::Capture(job, states, buffer, {}).value());

    PageBuffer lent_buffer;
    PinnedBuffer pinned;
    std::shared_ptr<CUstream_st> stream;
    Snapshot lent =
        Snapshot::Capture(job, states, lent_buffer, {.pinned = &pinned, .loan_stream = &stream})
            .value();
    lent.BeginLoan(job);
    weight.square().sum().backward();
    // The weight, its master, its average and both moments are still not copied.
    EXPECT_EQ(std::ranges::count_if(BytesOf(lent),
                                    [&](const auto& t) { return t.second != before.at(t.first); }),
              5);
    write(*this);
    EXPECT_OK(lent.AwaitCopies(Cancellation()));
    EXPECT_TRUE(BytesOf(lent) == before);
    lent.loan()->End();
    EXPECT_FALSE(c10::impl::tls_is_dispatch_key_included(kGateKey));
  }

  Job job = MakeSoloJob();
  at::Tensor weight = torch::rand({300, 256}).requires_grad_();
  float* const pointer = weight.data_ptr<float>();
  MasterWeights masters;
  torch::optim::Adam adam{masters.For({weight}), torch::optim::AdamOptions(0.1)};
  Scaffold scaffold{job};
  DataParallel replica;
  Op<> train;
  std::shared_ptr<Session> session;
};

TEST(LendingTest, NoWriteTearsASnapshot) {
  const std::map<std::string, std::function<void(Lender&)>> writes = {
      {"the update", [](Lender& l) { EXPECT_OK(l.session->Run(l.train)); }},
      {"clamp_", [](Lender& l) { l.weight.data().clamp_(0, 0.1); }},
      {"max_norm",
       [](Lender& l) {
         torch::nn::functional::embedding(
             torch::arange(300), l.weight,
             torch::nn::functional::EmbeddingFuncOptions().max_norm(1));
       }},
      {"an evaluation",
       [](Lender& l) {
         const auto& listeners = l.scaffold.contents().listeners;
         for (const auto& listener : listeners) listener->EvaluationBegins();
         l.job.AwaitLentTensors().IgnoreError();  // The average is in the weight's place now.
         for (size_t i = listeners.size(); i-- > 0;) listeners[i]->EvaluationEnds();
       }},
      {"set_data", [](Lender& l) { l.weight.set_data(torch::zeros({300, 256})); }},
      {"a new allocation", [](Lender& l) { l.weight.variable_data().resize_({1 << 20}).zero_(); }},
      {"a view", [](Lender& l) { std::ranges::fill(ViewOf(l.weight).bytes(), std::byte{0}); }},
      {"a raw pointer", [](Lender& l) { std::fill_n(l.pointer, l.weight.numel(), 0); }}};
  for (const auto& [name, write] : writes) {
    SCOPED_TRACE(name);
    for (const bool sharded : {false, true}) Lender(sharded).ExpectSnapshotToSurvive(write);
  }
}

TEST(LendingTest, NorDoesAProgramThatHandlesItsOptimizerItself) {
  Lender(/*sharded=*/false).ExpectSnapshotToSurvive([](Lender& l) {
    for (auto& [key, state] : l.adam.state()) {
      dynamic_cast<torch::optim::AdamParamState&>(*state).exp_avg().zero_();
    }
  });
  Lender(/*sharded=*/false).ExpectSnapshotToSurvive([](Lender& l) { l.adam.state().clear(); });
  Lender(/*sharded=*/false).ExpectSnapshotToSurvive([](Lender& l) {
    l.masters.Find(l.weight).mutable_grad() = l.weight.grad();
    l.adam.step();
  });
}

}  // namespace
}  // namespace convoy::test
