// The parts of convoy-train that need no model: its data, flags, schedule and warm start.
#include <map>
#include <numeric>

#include "absl/strings/str_split.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/ranks.h"
#include "program/internal/token_data.h"
#include "tests/support/status_matchers.h"
#include "tests/train/sample_files.h"
#include "train/flags.h"
#include "train/sample_file.h"
#include "train/schedule.h"
#include "train/token_inputs.h"
#include "train/warm_start.h"

namespace convoy::test {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using train::SampleFile;
using Decay = WarmupAndDecay::Decay;

auto IsRefused(const char* why) { return FailsWith(absl::StatusCode::kInvalidArgument, why); }

class SampleFileTest : public ::testing::Test {
 protected:
  absl::StatusOr<SampleFile> Open(const std::vector<StoredTensor>& tensors,
                                  const std::string& name = "data") {
    WriteSamples(here_ / name, tensors);
    return SampleFile::Open(here_ / name, inputs_);
  }

  TempDirectory here_;
  const std::vector<train::ModelInput> inputs_ = {{"ids", {DType::kI64, {2}}, 50'000, -100},
                                                  {"weight", {DType::kF32, {}}}};
  const StoredTensor ids_{"ids", {3, 2}, std::vector<int64_t>{1, 2, 3, -100, 5, 6}};
  const StoredTensor weight_{"weight", {3}, std::vector<float>{0.5, 1.5, 2.5}};
};

TEST_F(SampleFileTest, GathersRowsWidensIntegersAndNamesWhatItIgnores) {
  // The first tensor leaves the others unaligned.
  const SampleFile file = Open({{"note", {1}, std::vector<uint8_t>{7}},
                                weight_,
                                {"ids", {3, 2}, std::vector<uint16_t>{1, 2, 3, 4, 5, 40'000}}})
                              .value();
  EXPECT_EQ(file.rows(), 3);
  EXPECT_THAT(file.unused(), ElementsAre("note"));
  std::vector<int64_t> ids(4);
  std::vector<float> weights(2);
  ASSERT_OK(file.Gather(std::vector<int64_t>{2, 0}, std::vector<TensorView>{ids, weights}));
  EXPECT_THAT(ids, ElementsAre(5, 40'000, 1, 2));
  EXPECT_THAT(weights, ElementsAre(2.5, 0.5));
}

TEST_F(SampleFileTest, AFileThatDoesNotFitTheModelIsRefusedWithTheTensorsName) {
  EXPECT_THAT(Open({ids_}), IsRefused("has no tensor 'weight'"));
  EXPECT_THAT(Open({ids_, {"weight", {3}, std::vector<double>(3)}}),
              IsRefused("is F64[3], but the model takes F32[samples]. Save it with that dtype"));
  EXPECT_THAT(Open({weight_, {"ids", {3, 2}, std::vector<float>(6)}}), IsRefused("that dtype"));
  EXPECT_THAT(Open({weight_, {"ids", {6}, std::vector<int64_t>(6)}}),
              IsRefused("is I64[6], but the model takes I64[samples, 2]. Save it with that shape"));
  EXPECT_THAT(Open({ids_, {"weight", {}, std::vector<float>(1)}}), IsRefused("that shape"));
  EXPECT_THAT(Open({ids_, {"weight", {2}, std::vector<float>(2)}}),
              IsRefused("has 2 rows, but 'ids' has 3"));
  EXPECT_THAT(Open({weight_, {"ids", {0, 2}, std::vector<int64_t>()}}), IsRefused("has no rows"));
  EXPECT_THAT(SampleFile::Open(here_.path(), inputs_), IsRefused("not a regular file"));
  WriteFile(here_ / "empty", "");
  EXPECT_THAT(SampleFile::Open(here_ / "empty", inputs_),
              FailsWith(absl::StatusCode::kDataLoss, "not a valid safetensors file"));
}

TEST_F(SampleFileTest, AValueOutsideTheModelsTableIsFoundInItsRow) {
  const SampleFile file =
      Open({weight_, {"ids", {3, 2}, std::vector<int32_t>{-100, 49'999, 0, 50'000, -1, 0}}})
          .value();
  EXPECT_OK(file.CheckValues(0));
  EXPECT_THAT(file.CheckValues(1), IsRefused("50000 in row 1, but the model takes 0 to 49999"));
  EXPECT_THAT(file.CheckValues(2), IsRefused("-1 in row 2"));
}

TEST_F(SampleFileTest, TheFingerprintFollowsTheInputsAlone) {
  const auto of = [&](const std::vector<StoredTensor>& tensors) {
    return Open(tensors).value().fingerprint().value();
  };
  EXPECT_EQ(of({ids_, weight_}), of({weight_, {"note", {1}, std::vector<float>{7}}, ids_}));
  EXPECT_NE(of({ids_, weight_}), of({ids_, {"weight", {3}, std::vector<float>{0.5, 1.5, 3}}}));
}

TEST_F(SampleFileTest, AFileThatIsCutShortDuringTheRunGivesAnErrorAndNoCrash) {
  const SampleFile file = Open({ids_, weight_}).value();
  std::filesystem::resize_file(here_ / "data", 0);
  std::vector<int64_t> ids(2);
  std::vector<float> weights(1);
  EXPECT_THAT(file.Gather(std::vector<int64_t>{0}, std::vector<TensorView>{ids, weights}),
              FailsWith(absl::StatusCode::kFailedPrecondition, "was changed"));
}

absl::StatusOr<train::Flags> ParseTrainFlags(const std::string& line,
                                             const std::optional<std::string>& config = {}) {
  const TempDirectory here;
  std::vector<std::string> words = absl::StrSplit("convoy-train " + line, ' ', absl::SkipEmpty());
  if (config) {
    WriteFile(here / "flags.toml", *config);
    words.insert(words.end(), {"--config", (here / "flags.toml").string()});
  }
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());
  return train::ParseFlags(static_cast<int>(argv.size()), argv.data(), "");
}

TEST(TrainFlagsTest, MlflowTakesAUrlOrLeavesItToTheEnvironment) {
  const auto server = [](const std::string& line, const std::optional<std::string>& config = {}) {
    return ParseTrainFlags("m --data d " + line, config).value().monitors.mlflow;
  };
  EXPECT_EQ(server(""), std::nullopt);
  EXPECT_EQ(server("--mlflow --steps 3"), "");
  EXPECT_EQ(server("--mlflow http://localhost:5000"), "http://localhost:5000");
  EXPECT_EQ(server("", "mlflow = true"), "");
  EXPECT_EQ(server("", "mlflow = false"), std::nullopt);
  EXPECT_THAT(ParseTrainFlags("m --data d --mlflow-experiment e"), IsRefused("--mlflow"));
}

TEST(TrainFlagsTest, TheRecordHasTheFlagsInForceAndNoDefaultThatAResumedRunIgnores) {
  const TempDirectory run;
  const auto flags = ParseTrainFlags(
      "m --data d --steps 1 --steps 09 --no-decay a --no-decay b --json --run-dir " +
          run.path().string(),
      "clip = 2");
  Job job = MakeSoloJob();
  TrainingOptions options;
  ASSERT_OK(program::AddMonitors(job, flags.value(), options));
  std::map<std::string, std::string>& recorded = options.hyperparameters;
  EXPECT_EQ(recorded["steps"], "9");
  EXPECT_EQ(recorded["no-decay"], "a, b");
  EXPECT_EQ(recorded["json"], "true");
  EXPECT_EQ(recorded["clip"], "2");
  EXPECT_EQ(recorded["lr"], "0.001");
  EXPECT_FALSE(recorded.contains("epochs"));

  std::filesystem::create_directories(run / "checkpoints/step-1");
  ASSERT_OK(program::AddMonitors(job, flags.value(), options));
  EXPECT_FALSE(recorded.contains("lr"));
  EXPECT_EQ(recorded["batch"], "32");
}

TEST(TrainFlagsTest, TheCommandLineWinsOverAConfigFile) {
  const auto flags = ParseTrainFlags("--lr 0.5 --steps 9",
                                     "\xEF\xBB\xBFmodel = \"a b/my_net.pt2\"\r\n"
                                     "data = \"d\"\r\n"
                                     "# A comment.\r\n"
                                     "lr = 0.25\r\n"
                                     "epochs = 2\r\n"
                                     "warmup_steps = 7_000\r\n"
                                     "schedule = \"cosine\"\r\n"
                                     "no-decay = [\"a.*\", \"b\"]\r\n"
                                     "no-shuffle = true\r\n"
                                     "no-shard = false\r\n");
  ASSERT_OK(flags);
  EXPECT_EQ(flags->model, "a b/my_net.pt2");
  EXPECT_EQ(flags->run_dir, "runs/my_net");
  EXPECT_EQ(flags->schedule.peak, 0.5);
  EXPECT_EQ(flags->schedule.warmup_steps, 7000);
  EXPECT_EQ(flags->steps, 9);
  EXPECT_EQ(flags->schedule.decay, Decay::kCosine);
  EXPECT_EQ(flags->schedule.decay_steps, std::nullopt);
  EXPECT_THAT(flags->optimizer.no_decay, ElementsAre("a.*", "b"));
  EXPECT_FALSE(flags->shuffle);
  EXPECT_TRUE(flags->shard);
}

TEST(TrainFlagsTest, CorporaComeWithTheirWeightsFromTheCommandLineOrAFile) {
  for (const auto& flags : {ParseTrainFlags("--data a:0.7 --data [b]*:3e-1 m"),
                            ParseTrainFlags("m", R"(data = ["a:0.7", "[b]*:3e-1"])")}) {
    ASSERT_OK(flags);
    EXPECT_EQ(flags->model, "m");
    ASSERT_THAT(flags->all_data, ElementsAre("a:0.7", "[b]*:3e-1"));
  }
  EXPECT_THAT(ParseTrainFlags("m --data a", R"(data = ["b", "c"])").value().all_data,
              ElementsAre("a"));
  const TokenCorpus corpus = program::ParseCorpus("c:/[b]*:3e-1").value();
  EXPECT_THAT(corpus.patterns, ElementsAre("c:/[b]*"));
  EXPECT_EQ(corpus.weight, 0.3);
  EXPECT_EQ(program::ParseCorpus("12:30.bin").value().weight, std::nullopt);
  EXPECT_THAT(program::ParseCorpus("s3://b/a.bin:1"), IsRefused("from a URL"));
  for (const char* text : {"a:0,7", "a:70%", "a:1/3", "a:"}) {
    EXPECT_THAT(program::ParseCorpus(text), IsRefused("is no number"));
  }
}

// Models with rows of 3 tokens, whose "loss" is the sum of the labels that they use.
class TokenInputsTest : public ::testing::Test {
 protected:
  using Tensors = std::vector<std::vector<int64_t>>;

  Tensors Copy(const train::Rows& rows, int64_t first) const {
    Tensors tensors(inputs_.size(), std::vector<int64_t>(3));
    std::vector<TensorView> views;
    for (std::vector<int64_t>& tensor : tensors) {
      views.emplace_back(reinterpret_cast<std::byte*>(tensor.data()),
                         TensorSpec{DType::kI64, {1, 3}});
    }
    EXPECT_OK(rows.copy(first, views));
    return tensors;
  }

  absl::StatusOr<train::TokenInputs> Match(int first_used,
                                           train::Labels labels = train::Labels::kAuto) const {
    return train::TokenInputs::Match(inputs_, labels, [&](const train::Rows& rows) {
      const std::vector<int64_t> given = Copy(rows, 0).front();
      return train::Score{.loss = std::reduce(given.begin() + first_used, given.end(), 0.0)};
    });
  }

  Tensors SecondRow(const absl::StatusOr<train::TokenInputs>& model) const {
    return Copy(model.value().RowsOf({1, 2, 3, 4, 5, 6, 7, 8}), 1);
  }

  const TensorSpec row_{DType::kI64, {3}};
  std::vector<train::ModelInput> inputs_ = {{"labels", row_, 20},
                                            {"attention_mask", row_},
                                            {"input_ids", row_, 30},
                                            {"position_ids", row_, 3}};
};

TEST_F(TokenInputsTest, TheLabelsAreShiftedUnlessTheModelDoesThat) {
  EXPECT_EQ(SecondRow(Match(0)), (Tensors{{6, 7, 8}, {1, 1, 1}, {5, 6, 7}, {0, 1, 2}}));
  EXPECT_THAT(SecondRow(Match(1)).front(), ElementsAre(5, 6, 7));
  EXPECT_THAT(Match(3), IsRefused("Give --labels same if it does"));
  EXPECT_THAT(SecondRow(Match(3, train::Labels::kNext)).front(), ElementsAre(6, 7, 8));
  EXPECT_EQ(Match(0).value().vocabulary(), 20);
}

TEST_F(TokenInputsTest, AnInputThatTokensCannotFillIsRefused) {
  inputs_.push_back({"token_type_ids", row_});
  EXPECT_THAT(Match(0), IsRefused("'token_type_ids' with rows of I64[3]"));
  inputs_ = {{"images", {DType::kF32, {3}}}};
  EXPECT_THAT(Match(0), IsRefused("token files cannot fill the model's inputs"));
}

TEST(TrainFlagsTest, AListFlagLeavesTheModelsPathAlone) {
  const auto flags = ParseTrainFlags("--data d --no-decay a --no-decay b m --optimizer sgd");
  ASSERT_OK(flags);
  EXPECT_EQ(flags->model, "m");
  EXPECT_THAT(flags->optimizer.no_decay, ElementsAre("a", "b"));
  EXPECT_EQ(flags->optimizer.weight_decay, 0);
}

TEST(TrainFlagsTest, WhatWouldBeIgnoredOrMisreadIsRefused) {
  EXPECT_THAT(ParseTrainFlags("m"), IsRefused("--data is missing"));
  EXPECT_THAT(ParseTrainFlags("m --data d --momentum 0.5"), IsRefused("without --optimizer sgd"));
  EXPECT_THAT(ParseTrainFlags("m --data d --keep-best 1"), IsRefused("without --eval-data"));
  EXPECT_THAT(ParseTrainFlags("m --data d", "learning_rate = 1"), IsRefused("'learning_rate'"));
  EXPECT_THAT(ParseTrainFlags("m --data d", "[run]\nlr = 1"),
              IsRefused("section or dotted key 'run'"));
  EXPECT_THAT(ParseTrainFlags("m --data d", "steps = 1,000"), IsRefused("several values"));
  EXPECT_THAT(ParseTrainFlags("m --data d", "lr = 1\nclip = 1\nlr = 2"), IsRefused("'lr'"));
  EXPECT_THAT(ParseTrainFlags("m --data d", "run-dir =\u00A0'a'"), IsRefused("no-break space"));
  EXPECT_THAT(ParseTrainFlags("m --data d", "lr = fast"), IsRefused("'fast' is no number"));
}

class TrainScheduleTest : public ::testing::Test {
 protected:
  // Starts or resumes the run, and adds the rates of its steps to `rates_`.
  absl::Status RunTo(int64_t last_step, const train::ScheduleFlags& flags = {}) {
    const auto body = [&](Job& job) {
      Scaffold scaffold(job);
      const Schedule schedule = train::AddSchedule(scaffold, flags, last_step);
      const auto train = scaffold.AddTrainOp(
          "train", [&](Step& step) { rates_[step.number()] = schedule(step.number()); });
      return Train(scaffold, train, {.run_dir = here_.path(), .last_step = last_step});
    };
    return RunRanks(1, body).front().status;
  }

  void ExpectRates(const std::map<int64_t, double>& expected) const {
    for (const auto& [step, rate] : expected) {
      EXPECT_THAT(rates_.at(step), DoubleNear(rate, 1e-12)) << "step " << step;
    }
  }

  TempDirectory here_;
  std::map<int64_t, double> rates_;
};

TEST_F(TrainScheduleTest, AnExtendedRunStaysAtItsFloorWithOrWithoutItsFlags) {
  const train::ScheduleFlags flags{.peak = 2, .decay = Decay::kCosine, .warmup_steps = 4};
  ASSERT_OK(RunTo(24, flags));
  ASSERT_OK(RunTo(30, flags));
  ASSERT_OK(RunTo(40));
  ASSERT_OK(RunTo(41, {.peak = 4}));
  ExpectRates({{1, 0.5}, {4, 2}, {14, 1.1}, {24, 0.2}, {25, 0.2}, {40, 0.2}, {41, 0.4}});
}

TEST_F(TrainScheduleTest, ATrialThatEndsInItsWarmUpGoesOnAsTheWholeRunWould) {
  ASSERT_OK(RunTo(2, {.peak = 1, .decay = Decay::kLinear, .warmup_steps = 4, .decay_to = 0}));
  ASSERT_OK(RunTo(14));
  ExpectRates({{2, 0.5}, {3, 0.75}, {5, 0.9}, {9, 0.5}, {14, 0}});
}

TEST_F(TrainScheduleTest, ADecayThatIsAddedLaterBeginsAtThePeak) {
  ASSERT_OK(RunTo(10, {.peak = 1}));
  EXPECT_THAT(RunTo(20, {.decay_steps = 20}), IsRefused("no effect on a constant rate"));
  EXPECT_THAT(RunTo(20, {.decay = Decay::kLinear, .decay_steps = 5}), IsRefused("from step 10"));
  ASSERT_OK(RunTo(15, {.decay = Decay::kLinear, .decay_steps = 20, .decay_to = 0}));
  ASSERT_OK(RunTo(20));
  ExpectRates({{10, 1}, {11, 0.9}, {16, 0.4}, {20, 0}});
}

// Returns the values that the model's tensors `names` begin with. They are 0 unless the source,
// which has the names `stored` with the values 1, 2 and so on, fills them.
absl::StatusOr<std::vector<float>> WarmStarted(const std::vector<std::string>& names,
                                               const std::vector<std::string>& stored,
                                               const std::vector<std::string>& skip = {}) {
  const TempDirectory here;
  train::Flags flags;
  flags.warm_start = here / "source";
  flags.warm_start_skip = skip;
  std::vector<StoredTensor> tensors;
  tensors.reserve(stored.size());
  for (const std::string& name : stored) {
    tensors.push_back({name, {}, std::vector{static_cast<float>(tensors.size() + 1)}});
  }
  WriteSamples(flags.warm_start, tensors);

  std::vector<float> values(names.size());
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  for (size_t i = 0; i < names.size(); ++i) scaffold.AddVariable("model/" + names[i], values[i]);
  absl::Status status = train::AddWarmStart(scaffold, flags, names);
  if (status.ok())
    status = Train(scaffold, scaffold.AddTrainOp("none", [](Step&) {}), {.last_step = 0});
  if (!status.ok()) return status;
  return values;
}

TEST(WarmStartFlagsTest, TheSourceMayLackAPrefixOrHaveOneMore) {
  EXPECT_THAT(WarmStarted({"body.w", "body.h.w", "head.b"}, {"w", "h.w"}, {"head."}),
              IsOkAndHolds(ElementsAre(1, 2, 0)));
  EXPECT_THAT(WarmStarted({"w", "h.w"}, {"head.w", "body.w", "body.h.w"}),
              IsOkAndHolds(ElementsAre(2, 3)));
}

TEST(WarmStartFlagsTest, ItGuessesNoPrefixAndItsErrorsNameTheFlag) {
  constexpr auto kDoesNotFit = absl::StatusCode::kFailedPrecondition;
  EXPECT_THAT(WarmStarted({"w"}, {"a.w", "b.w"}), FailsWith(kDoesNotFit, "no name matches"));
  EXPECT_THAT(WarmStarted({"w", "b"}, {"w"}), FailsWith(kDoesNotFit, "--warm-start-skip"));
  EXPECT_THAT(WarmStarted({"w"}, {"w"}, {"hed."}), IsRefused("'hed.' matches no tensor"));
}

}  // namespace
}  // namespace convoy::test
