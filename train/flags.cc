#include "train/flags.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "program/internal/flag_parser.h"
#include "train/config_file.h"

namespace convoy::train {
namespace {

using program::AddChoice;
using program::AddPath;
using program::Number;
using program::WholeNumber;

constexpr double kLargest = 1e30;
constexpr double kLargestBeta = 0.99999999;

// Each use of such an option takes one value, so that it cannot swallow the model's path.
CLI::Option* AddList(CLI::App& app, const std::string& name, std::vector<std::string>& values,
                     const std::string& help) {
  return app.add_option(name, values, help)->allow_extra_args(false)->take_all()->default_str("");
}

void AddInputFlags(CLI::App& app, Flags& flags) {
  AddPath(app, "MODEL,--model", flags.model, "The file that convoy.export wrote");
  program::AddTokenFlags(app, flags.tokens, "Data like that of --data, to evaluate on");
  AddChoice(app, "--labels", flags.labels,
            {{"auto", Labels::kAuto}, {"next", Labels::kNext}, {"same", Labels::kSame}},
            "Of token files: the tokens after the inputs, or the inputs if the model shifts them");
  app.add_flag_callback(
      "--no-shuffle", [&flags] { flags.shuffle = false; }, "Take the rows in the file's order");
  app.add_option("--accumulate", flags.accumulate,
                 "Micro-batches into which a rank splits its share of a batch")
      ->transform(WholeNumber(1, 1'000'000))
      ->excludes("--parts");
  AddPath(app, "--warm-start", flags.warm_start,
          "Weights to start a new run from: a run, a safetensors file or a Hugging Face folder, "
          "as a path or a URL");
  AddList(app, "--warm-start-skip", flags.warm_start_skip,
          "Tensors whose names begin so keep the model's own values. May be repeated");
}

void AddOptimizerFlags(CLI::App& app, OptimizerFlags& flags) {
  using enum OptimizerFlags::Kind;
  AddChoice(app, "--optimizer", flags.kind, {{"adamw", kAdamW}, {"sgd", kSgd}}, "The optimizer");
  app.add_option("--momentum", flags.momentum, "Of SGD")->check(Number(0, 1));
  app.add_option("--beta1", flags.beta1, "Of AdamW")->check(Number(0, kLargestBeta));
  app.add_option("--beta2", flags.beta2, "Of AdamW")->check(Number(0, kLargestBeta));
  app.add_option("--eps", flags.eps, "Of AdamW")->check(Number(1e-30, 1));
  app.add_option("--weight-decay", flags.weight_decay,
                 "Of parameters with two or more dimensions. With SGD the default is 0")
      ->check(Number(0, kLargest));
  app.add_flag("--decay-all", flags.decay_all, "Decay biases, norms and other vectors too");
  AddList(app, "--no-decay", flags.no_decay,
          "Do not decay the parameters whose names match, as in '*embed*'. May be repeated");
}

void AddScheduleFlags(CLI::App& app, ScheduleFlags& flags) {
  using enum WarmupAndDecay::Decay;
  AddChoice(app, "--schedule", flags.decay,
            {{"constant", kNone}, {"cosine", kCosine}, {"linear", kLinear}},
            "How the learning rate falls after the warm-up");
  app.add_option("--warmup-steps", flags.warmup_steps, "The step at which the rate reaches --lr")
      ->default_str("0")
      ->transform(WholeNumber(0));
  app.add_option("--decay-steps", flags.decay_steps, "The step at which it has ceased to fall")
      ->default_str("the last")
      ->transform(WholeNumber(1));
  app.add_option("--decay-to", flags.decay_to, "The share of --lr to which it falls")
      ->default_str(absl::StrCat(kDefaultDecayTo))
      ->check(Number(0, 1));
}

void AddOutputFlags(CLI::App& app, Flags& flags) {
  app.add_option("--log-every", flags.log_every, "Steps between the metrics that are written")
      ->transform(WholeNumber(1));
  app.add_option("--keep-last", flags.keep_last, "How many checkpoints to keep; 0 keeps all")
      ->transform(WholeNumber(0, 1'000'000));
  app.add_option("--keep-best", flags.keep_best, "How many of the best evaluated steps to keep too")
      ->transform(WholeNumber(0, 10'000));
  app.add_option("--best-metric", flags.best_metric, "The model's output that says which is best");
  app.add_flag("--higher-is-better", flags.higher_is_better, "As for an accuracy");
}

// Refuses flags that would have no effect, since their user expects one.
absl::Status CheckEffects(const CLI::App& app, const Flags& flags) {
  const auto require = [&](bool is_met, const char* need,
                           std::initializer_list<const char*> names) -> absl::Status {
    for (const char* name : names) {
      if (is_met || app.count(name) == 0) continue;
      return absl::InvalidArgumentError(absl::StrCat(name, " has no effect without ", need,
                                                     ". Give that, or leave ", name, " out."));
    }
    return absl::OkStatus();
  };
  const bool is_sgd = flags.optimizer.kind == OptimizerFlags::Kind::kSgd;
  CONVOY_RETURN_IF_ERROR(require(is_sgd, "--optimizer sgd", {"--momentum"}));
  CONVOY_RETURN_IF_ERROR(require(!is_sgd, "--optimizer adamw", {"--beta1", "--beta2", "--eps"}));
  CONVOY_RETURN_IF_ERROR(require(!flags.warm_start.empty(), "--warm-start", {"--warm-start-skip"}));
  CONVOY_RETURN_IF_ERROR(
      require(flags.keep_best > 0, "--keep-best", {"--best-metric", "--higher-is-better"}));
  return require(flags.keep_best == 0 || flags.has_eval_data(), "--eval-data", {"--keep-best"});
}

}  // namespace

absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir) {
  Flags flags{{.run_dir = launchers_run_dir, .epochs = 1, .batch = 32, .lr = kDefaultRate}};
  program::FlagParser parser(
      {.name = "convoy-train",
       .description = "Trains a PyTorch model that convoy.export has compiled, alone, under mpirun "
                      "or under convoy run.",
       .data = "A safetensors file with a tensor for each input and a row for each sample, or "
               "token files, as in --data a.bin:0.7 --data b.bin:0.3",
       .default_run_dir = "runs/MODEL",
       .lr = "The peak learning rate. Without it, a resumed run keeps its own",
       .seed = "For dropout and the order of the samples"},
      flags);
  CLI::App& app = parser.app();
  AddInputFlags(app, flags);
  AddOptimizerFlags(app, flags.optimizer);
  app.add_option("--clip", flags.clip, "The largest norm of the gradients; 0 for no limit")
      ->check(Number(0, kLargest));
  AddScheduleFlags(app, flags.schedule);
  AddOutputFlags(app, flags);
  program::AddMonitorFlags(app, flags.monitors);
  AddConfigFile(app);

  CONVOY_RETURN_IF_ERROR(parser.Parse(argc, argv));
  if (!flags.answer.empty()) return flags;
  if (flags.model.empty() || flags.data.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        flags.model.empty() ? "The model" : "--data",
        " is missing. Give both, as in: convoy-train model.pt2 --data train.safetensors"));
  }
  CONVOY_RETURN_IF_ERROR(CheckEffects(app, flags));

  if (flags.run_dir.empty()) flags.run_dir = "runs" / flags.model.stem();
  if (flags.lr_is_given) flags.schedule.peak = flags.lr;
  if (flags.optimizer.kind == OptimizerFlags::Kind::kSgd && app.count("--weight-decay") == 0) {
    flags.optimizer.weight_decay = 0;
  }
  return flags;
}

}  // namespace convoy::train
