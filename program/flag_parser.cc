#include "program/internal/flag_parser.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "convoy/core/version.h"
#include "convoy/remote/url.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy::program {
namespace {

std::string CheckSeconds(const std::string& text) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && value > 0 && value <= 1e9) return "";
  return absl::StrCat("'", text, "' is no number of seconds above 0 and up to 1e9");
}

void NoteValues(const CLI::App& app, CommonFlags& flags) {
  const auto is_given = [](const CLI::Option* option) { return option->count() > 0; };
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_lnames().empty()) continue;
    const std::string& name = option->get_lnames().front();
    if (is_given(option)) {
      const std::vector<std::string>& values = option->results();
      const bool takes_all = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
      flags.given.emplace_back(name, takes_all ? absl::StrJoin(values, ", ") : values.back());
    } else if (!option->get_default_str().empty() && name != "run-dir" &&
               std::ranges::none_of(option->get_excludes(), is_given)) {
      flags.defaults.emplace_back(name, option->get_default_str());
    }
  }
}

// Each use of the option takes one path, so that it cannot swallow a positional argument.
CLI::Option* AddPaths(CLI::App& app, const std::string& name, std::vector<std::string>& paths,
                      const std::string& help) {
  return app.add_option(name, paths, help)
      ->allow_extra_args(false)
      ->take_all()
      ->default_str("")
      ->check(NonEmptyPath());
}

}  // namespace

CLI::Validator WholeNumber(int64_t least, int64_t most) {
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

CLI::Validator Number(double least, double most) {
  const auto check = [=](const std::string& text) -> std::string {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= least && value <= most) return "";
    return absl::StrCat("'", text, "' is no number from ", least, " to ", most);
  };
  return {check, ""};
}

CLI::Validator NonEmptyPath() {
  const auto check = [](const std::string& text) -> std::string {
    return text.empty() ? "the path is empty" : "";
  };
  return {check, ""};
}

CLI::Option* AddPath(CLI::App& app, const std::string& name, std::filesystem::path& path,
                     const std::string& help) {
  const auto set = [&path](const std::string& text) { path = text; };
  return app.add_option_function<std::string>(name, set, help)
      ->default_str(path.string())
      ->check(NonEmptyPath());
}

void AddTokenFlags(CLI::App& app, TokenFlags& flags, const std::string& eval_data) {
  AddPaths(app, "--eval-data", flags.eval_data, eval_data);
  app.add_option("--vocabulary", flags.vocabulary,
                 "Of token files: how many values a token can have")
      ->transform(WholeNumber(1, INT32_MAX));
  app.add_option("--token-bits", flags.bits,
                 "The width of raw tokens, if their content does not tell")
      ->check(CLI::IsMember({"16", "32", "64"}));
  app.add_option("--eval-windows", flags.eval_windows, "Score only this many windows of tokens")
      ->transform(WholeNumber(1));
}

FlagParser::FlagParser(const ProgramHelp& help, CommonFlags& flags)
    : flags_(flags), app_(help.description, help.name) {
  app_.set_version_flag("--version", absl::StrCat(help.name, " ", Version()));
  app_.option_defaults()->always_capture_default()->take_last();
  AddPaths(app_, "--data", flags.all_data, help.data)->default_str(flags.data.string());
  AddPath(app_, "--run-dir", flags.run_dir,
          "For checkpoints and events. A run that is there is resumed")
      ->default_str(help.default_run_dir);
  app_.add_option(
          "--mirror", flags.mirror,
          "An s3:// URL for a copy of each checkpoint. An empty run directory resumes from it")
      ->envname("CONVOY_MIRROR");
  CLI::Option* steps = app_.add_option("--steps", flags.steps, "The global step to stop at")
                           ->default_str(flags.steps ? absl::StrCat(*flags.steps) : "")
                           ->transform(WholeNumber(0));
  app_.add_option("--epochs", flags.epochs, "The same in epochs")
      ->default_str(flags.steps ? "" : absl::StrCat(flags.epochs))
      ->transform(WholeNumber(0, 1'000'000))
      ->excludes(steps);
  app_.add_option("--batch", flags.batch, "The global batch, split across the ranks")
      ->transform(WholeNumber(1));
  app_.add_option("--parts", flags.parts,
                  "Micro-batches in the global batch; the bits are then the same on any ranks")
      ->default_str("")
      ->transform(WholeNumber(1, ScaffoldOptions::kMostParts));
  app_.add_option("--seed", flags.seed, help.seed)->transform(WholeNumber(0, INT64_MAX));
  app_.add_option("--lr", flags.lr, help.lr)->check(Number(0, 1e30));
  app_.add_option("--threads", flags.threads, "Compute threads per rank")
      ->default_str("cores/ranks")
      ->transform(WholeNumber(1, 1024));
  app_.add_option("--save-every", flags.save_every, "Steps between checkpoints; 0 saves at the end")
      ->transform(WholeNumber(0));
  app_.add_option("--eval-every", flags.eval_every, "Steps between evaluations; 0 for the end only")
      ->transform(WholeNumber(0));
  app_.add_option("--hang-timeout", flags.hang_timeout, "Seconds without progress that are a hang")
      ->default_str("600")
      ->check(CheckSeconds);
  using enum DeviceChoice;
  AddChoice(app_, "--device", flags.device, {{"auto", kAuto}, {"cpu", kCpu}, {"cuda", kCuda}},
            "Where to compute; cuda gives each rank a GPU of its own");
  AddChoice(app_, "--wire", flags.wire_dtype,
            {{"f32", std::nullopt}, {"bf16", DType::kBF16}, {"f16", DType::kF16}},
            "What gradients travel as");
  app_.add_flag_callback(
      "--no-shard", [&flags] { flags.shard = false; }, "Have every rank update all the weights");
  app_.add_flag("--json", flags.json, "Print the result as JSON");
}

absl::Status FlagParser::Parse(int argc, char** argv) {
  // CLI11 copies the arguments, so their secrets can leave the list of processes.
  const absl::Cleanup erase_secrets = [=] { EraseSecrets(argc, argv); };
  try {
    app_.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    flags_.answer = app_.help();
  } catch (const CLI::CallForVersion& version) {
    flags_.answer = absl::StrCat(version.what(), "\n");
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(
        absl::StrCat(WithoutSecrets(error.what()), ". See ", app_.get_name(), " --help."));
  }
  if (!flags_.all_data.empty()) flags_.data = flags_.all_data.back();
  NoteValues(app_, flags_);
  flags_.lr_is_given = app_.count("--lr") > 0;
  if (app_.count("--epochs") > 0) flags_.steps.reset();
  return absl::OkStatus();
}

}  // namespace convoy::program
