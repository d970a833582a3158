#include "examples/mnist/flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "convoy/core/version.h"
#include "examples/mnist/idx.h"

namespace mnist {
namespace {

// Rewrites the text too, since CLI11 would read 010 as octal.
CLI::Validator WholeNumber(int64_t least, int64_t most = 1'000'000'000'000) {
  const auto check = [=](std::string& text) -> std::string {
    int64_t value = 0;
    if (!absl::SimpleAtoi(text, &value) || value < least || value > most) {
      return absl::StrCat("'", text, "' is no whole number from ", least, " to ", most);
    }
    text = absl::StrCat(value);
    return "";
  };
  return {check, ""};
}

std::string CheckLearningRate(const std::string& text) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && value >= 0 && value <= 1e30) return "";
  return absl::StrCat("'", text, "' is no number from 0 to 1e30");
}

std::string CheckSeconds(const std::string& text) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && value > 0 && value <= 1e9) return "";
  return absl::StrCat("'", text, "' is no number of seconds above 0 and up to 1e9");
}

std::string CheckPath(const std::string& text) { return text.empty() ? "the path is empty" : ""; }

}  // namespace

absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir) {
  Flags flags;
  std::string data = DefaultDataFolder();
  std::string run_dir = launchers_run_dir;
  int64_t steps = 0;
  int threads = 0;
  double hang_timeout = 0;

  CLI::App app("Trains a Fashion-MNIST classifier, alone or under mpirun.", "convoy-mnist");
  app.set_version_flag("--version", absl::StrCat("convoy-mnist ", convoy::Version()));
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--model", flags.model, "The network")
      ->check(CLI::IsMember({"mlp", "cnn", "wide"}));
  app.add_option("--data", data, "A folder of IDX files, plain or gzipped")->check(CheckPath);
  app.add_option("--run-dir", run_dir, "For checkpoints and events. A run that is there is resumed")
      ->default_str("runs/mnist-MODEL")
      ->check(CheckPath);
  CLI::Option* steps_flag = app.add_option("--steps", steps, "The global step to stop at")
                                ->default_str("")
                                ->transform(WholeNumber(0));
  app.add_option("--epochs", flags.epochs, "The same in epochs")
      ->transform(WholeNumber(0, 1'000'000))
      ->excludes(steps_flag);
  app.add_option("--batch", flags.batch, "The global batch, split across the ranks")
      ->transform(WholeNumber(1));
  app.add_option("--seed", flags.seed, "For the weights and the order of the samples")
      ->transform(WholeNumber(0, INT64_MAX));
  app.add_option("--lr", flags.lr,
                 "Of SGD with momentum 0.9. Without it, a resumed run keeps its own")
      ->check(CheckLearningRate);
  const CLI::Option* threads_flag = app.add_option("--threads", threads, "Compute threads per rank")
                                        ->default_str("cores/ranks")
                                        ->transform(WholeNumber(1, 1024));
  app.add_option("--save-every", flags.save_every, "Steps between checkpoints; 0 saves at the end")
      ->transform(WholeNumber(0));
  app.add_option("--eval-every", flags.eval_every, "Steps between evaluations; 0 for the end only")
      ->transform(WholeNumber(0));
  const CLI::Option* hang_flag =
      app.add_option("--hang-timeout", hang_timeout, "Seconds without progress that are a hang")
          ->default_str("600")
          ->check(CheckSeconds);
  app.add_flag("--json", flags.json, "Print the result as JSON");

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    flags.answer = app.help();
  } catch (const CLI::CallForVersion& version) {
    flags.answer = absl::StrCat(version.what(), "\n");
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(absl::StrCat(error.what(), ". See convoy-mnist --help."));
  }
  flags.data = data;
  flags.lr_is_given = app.count("--lr") > 0;
  flags.run_dir = run_dir.empty() ? "runs/mnist-" + flags.model : run_dir;
  if (steps_flag->count() > 0) flags.steps = steps;
  if (threads_flag->count() > 0) flags.threads = threads;
  if (hang_flag->count() > 0) flags.hang_timeout = hang_timeout;
  return flags;
}

}  // namespace mnist
