// Part of torch_equivalence, so run under mpirun: TorchScript modules.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include "core/internal/environment.h"
#include "tests/adapters/workload.h"

namespace convoy::test::workloads {
namespace {

// One of the modules that export_scripts.py has written into $SCRIPTS.
struct Script : Workload {
  explicit Script(const std::string& name)
      : script(torch::jit::load(FromEnvironment("SCRIPTS").value() + "/" + name + ".pt")) {
    for (const Tensor& parameter : script.parameters()) parameters.push_back(parameter);
    UseSgd(parameters);
  }

  absl::StatusOr<DataParallel> Create(Scaffold& scaffold) {
    return DataParallel::Create(scaffold, script, *optimizer_, options_);
  }

  void Join(Scaffold& scaffold) override { replica_ = Create(scaffold).value(); }

  Tensor Loss(const Tensor& x) override {
    EXPECT_EQ(script.is_training(), at::GradMode::is_enabled());
    return ErrorOf(script.forward({x.to(torch::kFloat)}).toTensor(), x);
  }

  std::vector<Tensor> Trained() override { return parameters; }
  double Tolerance(const Tensor& /*trained*/) const override { return 1e-4; }

  torch::jit::Module script;
  std::vector<Tensor> parameters;
};

TEST(ScriptTest, AScriptedModuleWithMutableAttributes) {
  ExpectEquivalenceAndExactResume(
      [](uint64_t) -> std::unique_ptr<Workload> { return std::make_unique<Script>("Stateful"); });
}

TEST(ScriptTest, AScriptedModuleThatChangesListsAndDictionariesInPlace) {
  ExpectEquivalenceAndExactResume([](uint64_t) -> std::unique_ptr<Workload> {
    return std::make_unique<Script>("KeepsContainers");
  });
}

TEST(ScriptTest, AModuleThatWasTracedInTrainingIsEvaluatedAsOneTracedInEvaluation) {
  const auto score = [](const std::string& name) {
    Script workload(name);
    Scaffold scaffold(*job);
    workload.Join(scaffold);
    const auto log = [&](EvaluationBatch& batch) { batch.Log("loss", workload.Loss(Inputs())); };
    return Evaluate(scaffold, {.size = 1, .function = log}).value().at("loss");
  };
  EXPECT_EQ(score("TracedInTraining"), score("TracedInEvaluation"));
}

TEST(ScriptTest, ATracedModule) {
  ExpectEquivalenceAndExactResume(
      [](uint64_t) -> std::unique_ptr<Workload> { return std::make_unique<Script>("Traced"); });
}

// A resumed run's first call stands for an unbroken run's later one. The weights would round most
// of such a difference away.
TEST(ScriptTest, TheFirstCallGivesTheSameGradientsAsLaterOnes) {
  Script workload("Traced");
  Scaffold scaffold(*job);
  workload.Join(scaffold);
  const auto gradient = [&] {
    return torch::autograd::grad({workload.Loss(Inputs())}, workload.parameters).front();
  };
  const Tensor first = gradient();
  for (int call = 2; call <= 4; ++call) EXPECT_TRUE(gradient().equal(first)) << call;
}

TEST(ScriptTest, StateThatCannotBeSavedIsRefusedByName) {
  Script workload("KeepsAnObject");
  Scaffold scaffold(*job);
  EXPECT_THAT(workload.Create(scaffold).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "changes 'counter'"));
}

// It fails the job, so it needs a process of its own.
TEST(FailingScriptTest, AReplacedBufferIsRefusedByName) {
  Script workload("ReplacesABuffer");
  EXPECT_THAT(Train(workload, {.last_step = 2}),
              FailsWith(absl::StatusCode::kInvalidArgument, "has replaced 'mean'"));
}

}  // namespace
}  // namespace convoy::test::workloads
