#include "tests/adapters/loops/parts.h"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>

#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/pipeline.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/block.h"
#include "tests/adapters/loops/loop.h"

namespace convoy::test::loops {
namespace {

constexpr int64_t kImages = 61;
constexpr int64_t kImagesInBatch = 17;

Tensor ImagesAt(std::span<const int64_t> indices) {
  const Tensor all = torch::arange(kImages * 32, torch::kFloat).square().sin().view({-1, 2, 4, 4});
  return all.index_select(0, TensorOf(indices));
}

struct NormAndDropout : nn::Module {
  Tensor forward(const Tensor& x) { return torch::dropout(norm(x).flatten(1), 0.3, is_training()); }

  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(5));
};

struct TiedLayer : nn::Module {
  explicit TiedLayer(const Tensor& other) : weight(register_parameter("weight", other)) {}
  Tensor forward(const Tensor& x) { return x + x.matmul(weight).tanh() + frozen; }

  Tensor weight;
  Tensor frozen = register_parameter("frozen", torch::rand({45}), /*requires_grad=*/false);
};

struct Heads : nn::Module {
  Tensor forward(const Tensor& x, bool uses_rare) { return uses_rare ? rare(x) : usual(x); }

  nn::Linear usual = register_module("usual", nn::Linear(45, 7));
  nn::Linear rare = register_module("rare", nn::Linear(45, 1));
  nn::Linear unused = register_module("unused", nn::Linear(2, 2));
};

// It has dropout, batch norm, a weight that is not row-major, a tied one, a frozen one, a layer
// that is called twice, and a head that few parts use.
struct PartsNet : nn::Module {
  PartsNet(Job& job, const BlockOptions& options) {
    conv->weight.set_data(conv->weight.contiguous(torch::MemoryFormat::ChannelsLast));
    const nn::Linear linear(45, 45);
    const auto tied_layer = std::make_shared<TiedLayer>(linear->weight);
    norm = register_module("norm", Block(job, std::make_shared<NormAndDropout>(), options));
    twice = register_module("twice", Block(job, linear, options));
    tied = register_module("tied", Block(job, tied_layer, options));
    heads = register_module("heads", Block(job, std::make_shared<Heads>(), options));
  }

  Tensor Loss(const Tensor& images, bool uses_rare = false) {
    const Tensor x = twice(tied(twice(norm(conv(images)))));
    return heads(x, uses_rare).sub(0.5).square().mean();
  }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(2, 5, 2));
  Block<NormAndDropout> norm = nullptr;
  Block<nn::LinearImpl> twice = nullptr;
  Block<TiedLayer> tied = nullptr;
  Block<Heads> heads = nullptr;
};

class PartsProgram {
 public:
  PartsProgram(Job& job, std::filesystem::path run_dir, int64_t last_step, int parts,
               const BlockOptions& blocks)
      : scaffold(job, {.parts = parts}),
        updates{.sync = {.bucket_bytes = size_t{64} << job.size()},
                .shard_optimizer = job.size() == 2 || last_step % 2 == 1,
                .gradient_hooks = {ClipGradientNorm(0.5)}},
        training{.run_dir = std::move(run_dir),
                 .last_step = last_step,
                 .save_every = {.steps = 2},
                 .summary_every = {.steps = 1},
                 .show_progress = false} {
    // Only the chief's seed counts.
    torch::manual_seed(job.rank());
    net = std::make_shared<PartsNet>(job, blocks);
  }

  // Trains with AdamW, unless there is an optimizer. `compute` makes one part's gradients.
  void Run(const std::function<void(Step&, Part&)>& compute) {
    if (!optimizer) optimizer = std::make_shared<optim::AdamW>(net->parameters(), 0.01);
    auto replica = DataParallel::Create(scaffold, *net, *optimizer, updates).value();
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      for (Part& part : replica.Parts(step)) compute(step, part);
      replica.Update(step);
    });
    ThrowIfFailed(Train(scaffold, train, training));
  }

  // Parts count tokens, of which some have none. `spoil` may change a part's loss.
  void RunOnSampler(const std::function<Tensor(Step&, Part&, const Tensor&)>& spoil = nullptr) {
    Sampler sampler = MakeSampler();
    Run([&](Step& step, Part& part) {
      const std::span indices = sampler.Batch(step);
      part.set_samples(static_cast<double>(indices.front() % 5));
      const Tensor loss = net->Loss(ImagesAt(indices), /*uses_rare=*/indices.back() % 7 == 0);
      step.Log("noise", torch::rand({}) + static_cast<double>(part.seed() % 1000));
      part.Backward(spoil ? spoil(step, part, loss) : loss);
    });
  }

  Sampler MakeSampler() {
    return Sampler::Create(scaffold, {.size = kImages, .global_batch = kImagesInBatch}).value();
  }

  std::shared_ptr<PartsNet> net;
  std::shared_ptr<optim::Optimizer> optimizer;
  Scaffold scaffold;
  DataParallelOptions updates;
  TrainingOptions training;
};

void EvaluateAndWatch(PartsProgram& p) {
  const auto score = [&](EvaluationBatch& batch) {
    const Tensor images = ImagesAt(batch.indices());
    batch.Log("loss", p.net->Loss(images + torch::rand_like(images)));
  };
  p.updates.average_decay = 0.9;
  p.training.hooks = {
      EvaluationHook({.size = kImages, .batch = 7, .function = score}, {.steps = 1}),
      EarlyStoppingHook({.metric = "eval/loss", .patience = 100}),
      EarlyStoppingHook({.metric = "noise", .patience = 100, .every = {.steps = 1}})};
  p.RunOnSampler();
}

void TrainSixteenBitWeights(PartsProgram& p) {
  nn::Linear rare = p.net->heads.module().rare;
  rare->to(torch::kBFloat16);
  p.optimizer = Sgd(p.updates.masters.For(p.net->parameters()));
  Sampler sampler = p.MakeSampler();
  p.Run([&](Step& step, Part& part) {
    const Tensor images = ImagesAt(sampler.Batch(step));
    const Tensor x = images.flatten(1).repeat({1, 2}).slice(1, 0, 45).to(torch::kBFloat16);
    part.Backward(p.net->Loss(images) + rare(x).to(torch::kFloat).square().mean());
  });
}

void RollBack(PartsProgram& p) {
  p.training.on_non_finite = OnNonFinite::kRollBack;
  p.training.guard = {.spike_deviations = 1000, .spike_window = 2};
  p.RunOnSampler([](Step& step, Part& part, const Tensor& loss) {
    if (step.batches_to_skip() > 0 || part.number() != 3) return loss;
    part.set_samples(1);
    return step.number() == 3 ? loss * NAN : loss;
  });
}

void ReadPipeline(PartsProgram& p) {
  const auto map = [](std::span<const Indices::Sample> samples) {
    std::vector<int64_t> indices;
    for (const Indices::Sample& sample : samples) indices.push_back(sample.index);
    const Tensor images = ImagesAt(indices);
    return images + torch::rand_like(images);
  };
  // The last batch of an epoch leaves some parts empty.
  const PipelineOptions options{.global_batch = 29, .keep_short_batch = true};
  const auto input = AddPipeline(p.scaffold, Indices{kImages}, options, map).value();
  p.Run([&](Step& step, Part& part) {
    const Tensor images = input.Next(step).value();
    if (part.samples() > 0) part.Backward(p.net->Loss(images));
  });
}

void TrainGeneratorAndCritic(PartsProgram& p) {
  nn::Linear generator(3, 32);
  const auto generators_sgd = Sgd(generator->parameters());
  const auto critics_sgd = Sgd(p.net->parameters());
  auto critic = DataParallel::Create(p.scaffold, *p.net, *critics_sgd, p.updates).value();
  p.updates.model_name = "generator";
  p.updates.optimizer_name = "generators_optimizer";
  auto forger = DataParallel::Create(p.scaffold, *generator, *generators_sgd, p.updates).value();
  Sampler sampler = p.MakeSampler();
  const auto fake_loss = [&] {
    return p.net->Loss(generator(torch::randn({4, 3})).view({-1, 2, 4, 4}));
  };
  const auto train = p.scaffold.AddTrainOp("loss", [&](Step& step) {
    for (Part& part : critic.Parts(step, sampler)) {
      part.Backward(p.net->Loss(ImagesAt(part.indices())) - fake_loss());
    }
    critic.Update(step);
    for (Part& part : forger.Parts(step)) part.Backward(fake_loss());
    forger.Update(step);
  });
  ThrowIfFailed(Train(p.scaffold, train, p.training));
}

}  // namespace

void TrainInParts(Job& job, const std::filesystem::path& folder, int64_t last_step) {
  BlockOptions blocks{.shard = false, .recompute = job.size() > 1 && last_step != 8};
  const auto run = [&](const char* name, int parts,
                       const std::function<void(PartsProgram&)>& body) {
    if (job.is_chief()) job.log().Info(name);
    PartsProgram program(job, folder / name, last_step, parts, blocks);
    body(program);
  };
  run("SixteenBitWeights", 5, TrainSixteenBitWeights);
  run("TwoModels", 4, TrainGeneratorAndCritic);
  run("GradientNoise", 7, [](PartsProgram& p) {
    p.optimizer = std::make_shared<optim::RMSprop>(p.net->parameters());
    p.updates.shard_optimizer = false;
    p.updates.gradient_hooks.emplace_back([](Step& /*step*/, const NamedTensors& gradients) {
      for (const auto& named : gradients) named.second.add_(torch::randn_like(named.second), 0.01);
    });
    p.RunOnSampler();
  });

  blocks.shard = last_step == 5 || last_step == 8;  // The programs above cannot have that.
  run("Evaluation", 7, EvaluateAndWatch);
  run("RollBack", 6, RollBack);
  run("Pipeline", 5, ReadPipeline);
  run("BFloat16Traffic", 8, [](PartsProgram& p) {
    p.updates.sync.wire_dtype = DType::kBF16;
    p.RunOnSampler();
  });
  run("LossScale", 3, [](PartsProgram& p) {
    p.updates.sync.wire_dtype = DType::kF16;
    p.updates.loss_scale = {.initial = 1 << 19, .growth_interval = 2};  // It overflows at first.
    p.RunOnSampler();
  });
}

}  // namespace convoy::test::loops
