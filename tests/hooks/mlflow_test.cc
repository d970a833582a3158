// The sink for MLflow, against a stand-in. python/tests/monitors_test.py uses a real server.
#include "convoy/metrics/mlflow.h"

#include <cmath>
#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/ranks.h"
#include "job/internal/job_services.h"
#include "metrics/mlflow/keys.h"
#include "tests/hooks/fake_mlflow.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"
#include "tests/support/variables.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using Request = HttpServer::Request;
using Response = HttpServer::Response;
using Series = FakeMlflow::Series;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Not;
using ::testing::Pair;

// The steps from `first` to `last`, each with `slope` times its number.
Series Line(int64_t first, int64_t last, double slope = 1) {
  Series series;
  for (int64_t step = first; step <= last; ++step) {
    series.emplace(step, slope * static_cast<double>(step));
  }
  return series;
}

ScopedVariables::Values NoMlflowVariables() {
  ScopedVariables::Values values;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (text.starts_with("MLFLOW_")) values[text.substr(0, text.find('='))] = std::nullopt;
  }
  return values;
}

class MlflowTest : public ::testing::Test {
 protected:
  void SetUpProgram(Program& program) {
    program.options.extra_sinks = {MlflowSink(program.scaffold.job(), options_).value()};
    program.options.hyperparameters = hyperparameters_;
    program.loss = [this](Step& step) {
      in_step_(step);
      return slope_ * static_cast<double>(step.number());
    };
    adjust_(program);
  }

  void AnswerAllWith(const Response& response) {
    server_.set_filter([response](const Request&, const auto& /*serve*/) { return response; });
  }

  // Keeps the step `number` from running until the server has the loss of the step before.
  void AwaitServerIn(int64_t number, const std::function<void()>& then = [] {}) {
    in_step_ = [=, this](Step& step) {
      if (step.number() != number) return;
      EXPECT_TRUE(WaitUntil([&] { return server_.series("loss").contains(number - 1); }));
      then();
    };
  }

  void RollBackBeforeCheckpoint(int64_t step) const {
    ASSERT_GT(fs::remove_all(tester_.run_dir() / absl::StrCat("checkpoints/step-", step)), 0U);
  }

  const ScopedVariables clean_{NoMlflowVariables()};
  FakeMlflow server_;
  MlflowOptions options_{.tracking_uri = server_.url() + "/",
                         .send_every = absl::Milliseconds(5),
                         .wait_at_end = absl::Minutes(1)};
  std::map<std::string, std::string> hyperparameters_ = {{"lr", "0.1"}};
  double slope_ = 1;
  std::function<void(Step&)> in_step_ = [](Step& /*step*/) {};
  std::function<void(Program&)> adjust_ = [](Program& /*program*/) {};
  HookTester tester_{2, [this](Program& program) { SetUpProgram(program); }};
};

TEST_F(MlflowTest, ARunShowsWithItsMetricsAndItsRecord) {
  options_.experiment = "a&b c";
  AwaitServerIn(5, [&] { EXPECT_EQ(server_.runs().at(0).status, "RUNNING"); });
  const RunResult result = tester_.RunTo(25);
  ASSERT_OK(result.status);
  EXPECT_THAT(result.log, Contains(HasSubstr(server_.url() + "/#/experiments/1/runs/0")));
  EXPECT_THAT(result.log, Each(Not(HasSubstr("warning"))));

  EXPECT_THAT(server_.experiments(), ElementsAre("Default", "a&b c"));
  ASSERT_EQ(server_.runs().size(), 1U);
  FakeMlflow::Run run = server_.runs().front();
  EXPECT_EQ(run.metrics["loss"], Line(1, 25));
  EXPECT_EQ(run.status, "FINISHED");
  EXPECT_EQ(run.name, tester_.run_dir().filename());
  EXPECT_THAT(run.params,
              AllOf(Contains(Pair("lr", "0.1")), Contains(Pair("convoy.last_step", "25"))));
  EXPECT_THAT(run.tags["convoy.command"], HasSubstr("monitors_test"));
  EXPECT_EQ(run.tags["convoy.ranks"], "2");
  EXPECT_THAT(run.tags, Contains(Key("convoy.version.MPI")));
}

TEST_F(MlflowTest, AfterACrashTheSameRunGetsEachStepOnce) {
  in_step_ = [](Step& step) {
    step.Log("nan", NAN);
    step.Log("infinity", INFINITY);
  };
  adjust_ = [this](Program& program) {
    if (!program.scaffold.job().is_chief()) return;
    program.loss = [this, loss = program.loss](Step& step) {
      if (step.number() == 18) {
        EXPECT_TRUE(WaitUntil([&] { return server_.series("loss").contains(17); }));
      }
      return loss(step);
    };
  };
  ASSERT_OK(tester_.CrashAfter(18).status);
  hyperparameters_["lr"] = "0.2";
  options_.experiment = "forgotten";
  const RunResult resumed = tester_.RunTo(30);
  ASSERT_OK(resumed.status);
  ASSERT_EQ(resumed.steps.front(), 11);

  ASSERT_EQ(server_.runs().size(), 1U);
  FakeMlflow::Run run = server_.runs().front();
  EXPECT_EQ(run.metrics["loss"], Line(1, 30));
  EXPECT_EQ(run.metrics["nan"].size(), 30U);
  for (const auto& [key, series] : run.metrics) {
    EXPECT_THAT(key, Not(HasSubstr("redone")));
    for (const auto& point : series) EXPECT_EQ(series.count(point.first), 1U) << key;
  }
  EXPECT_EQ(run.params["lr"], "0.1");
  EXPECT_EQ(run.tags["convoy.changed.lr"], "0.2");
}

TEST_F(MlflowTest, StepsThatAreMadeAgainWithOtherValuesGoToSeriesOfTheirOwn) {
  ASSERT_OK(tester_.RunTo(20).status);
  RollBackBeforeCheckpoint(20);
  slope_ = 2;
  EXPECT_THAT(tester_.RunTo(15).log, Contains(HasSubstr("such as 'redone/loss'")));
  RollBackBeforeCheckpoint(15);
  slope_ = 1;
  ASSERT_OK(tester_.RunTo(25).status);

  EXPECT_EQ(server_.runs().size(), 1U);
  EXPECT_EQ(server_.series("loss"), Line(1, 25));
  EXPECT_EQ(server_.series("redone/loss"), Line(11, 15, 2));
  EXPECT_EQ(server_.series("redone-2/loss"), Line(11, 15));
}

TEST_F(MlflowTest, LostStepsThatWereNeverSentAreReplaced) {
  AnswerAllWith({.status = 503});
  ASSERT_OK(tester_.CrashAfter(18).status);
  server_.set_filter({});
  slope_ = 2;
  ASSERT_OK(tester_.RunTo(20).status);
  Series expected = Line(1, 10);
  expected.merge(Line(11, 20, 2));
  EXPECT_EQ(server_.series("loss"), expected);
  EXPECT_THAT(server_.series("redone/loss"), IsEmpty());
}

TEST_F(MlflowTest, AHungServerHoldsUpNothingAndTheNextStartSendsTheRest) {
  AnswerAllWith({.fault = Response::Fault::kHang});
  options_.wait_at_end = absl::Milliseconds(1);
  const RunResult result = tester_.RunTo(25);
  ASSERT_OK(result.status);
  EXPECT_THAT(result.log, Contains(AllOf(HasSubstr("lacks metrics"), HasSubstr("too slow"))));

  server_.set_filter({});
  options_.wait_at_end = absl::Minutes(1);
  EXPECT_THAT(tester_.RunTo(25).steps, IsEmpty());
  EXPECT_EQ(server_.series("loss"), Line(1, 25));
  EXPECT_EQ(server_.runs().at(0).status, "FINISHED");
}

TEST_F(MlflowTest, ARequestWhoseAnswerIsLostTakesEffectOnce) {
  // A 504 is what a proxy answers when the server behind it takes too long.
  server_.set_filter([lost = std::set<std::string>()](const Request& request,
                                                      const auto& serve) mutable -> Response {
    const Response response = serve();
    const bool has_metrics = absl::StrContains(request.body, "\"metrics\"");
    const bool is_first = lost.insert(absl::StrCat(request.path, has_metrics)).second;
    return is_first ? Response{.status = 504} : response;
  });
  options_.experiment = "new";
  in_step_ = [&](Step& step) {
    if (step.number() < 19) return;
    EXPECT_TRUE(WaitUntil([&] { return server_.series("loss").contains(step.number() - 1); }));
  };
  const RunResult result = tester_.RunTo(20);
  ASSERT_OK(result.status);
  EXPECT_THAT(result.log, Contains(AllOf(HasSubstr("Cannot send to MLflow"), HasSubstr("504"))));
  EXPECT_EQ(server_.runs().size(), 1U);
  EXPECT_EQ(server_.experiments().size(), 2U);
  EXPECT_EQ(server_.series("loss"), Line(1, 20));
}

TEST_F(MlflowTest, APageThatIsNotMlflowsConfirmsNothing) {
  AnswerAllWith({.body = "<html>Sign in</html>"});
  EXPECT_THAT(tester_.RunTo(5).log, Contains(HasSubstr("HTTP 200 but no JSON")));
  AnswerAllWith({.body = R"({"runs": 7, "run": []})"});
  EXPECT_THAT(tester_.RunTo(6).log, Contains(HasSubstr("lacks metrics")));
  server_.set_filter({});
  ASSERT_OK(tester_.RunTo(7).status);
  EXPECT_EQ(server_.series("loss"), Line(1, 7));
}

TEST_F(MlflowTest, ManyMetricsAndLongOptionsAreSplitWithinTheLimits) {
  for (int i = 0; i < 130; ++i) hyperparameters_[absl::StrCat("p", i)] = "short";
  for (int i = 0; i < 40; ++i) hyperparameters_[absl::StrCat("long", i)] = std::string(7000, '\1');
  in_step_ = [](Step& step) {
    for (int i = 0; i < 1100; ++i) step.Log(absl::StrCat("m", i), 1.0);
  };
  ASSERT_OK(tester_.RunTo(1).status);
  FakeMlflow::Run run = server_.runs().at(0);
  EXPECT_EQ(run.params.size(), hyperparameters_.size() + 3);
  for (int i = 0; i < 1100; ++i) ASSERT_EQ(run.metrics[absl::StrCat("m", i)], Line(1, 1));
}

TEST_F(MlflowTest, ACopyWithoutTheRecordGetsARunOfItsOwnEvenWithTheSameRunId) {
  server_.Change([](auto& runs) { runs.push_back({.name = "made by hand"}); });
  const ScopedVariables variables({{"MLFLOW_RUN_ID", std::string("0")}});
  ASSERT_OK(tester_.RunTo(10).status);
  fs::remove(tester_.run_dir() / "convoy-run.json");
  EXPECT_THAT(tester_.RunTo(15).log, Contains(HasSubstr("belongs to another training")));
  ASSERT_EQ(server_.runs().size(), 2U);
  EXPECT_EQ(server_.series("loss"), Line(1, 10));
  EXPECT_EQ(server_.runs()[1].metrics["loss"], Line(11, 15));
}

TEST_F(MlflowTest, TheRecordAloneLeadsBackToTheRunUnlessThatWasDeleted) {
  ASSERT_OK(tester_.RunTo(20).status);
  RollBackBeforeCheckpoint(20);
  fs::remove_all(tester_.run_dir() / "mlflow");
  ASSERT_OK(tester_.RunTo(25).status);
  EXPECT_EQ(server_.series("loss"), Line(1, 25));

  server_.Change([](auto& runs) { runs.at(0).is_deleted = true; });
  ASSERT_OK(tester_.RunTo(27).status);
  EXPECT_EQ(server_.runs().at(1).metrics["loss"], Line(26, 27));
}

TEST_F(MlflowTest, TheStatusSaysHowTheSessionEnded) {
  // The waits after a preemption and a failure are short, so a loaded machine may need more tries.
  const auto ends_as = [&](const char* status) {
    return WaitUntil([&] {
      tester_.RunTo(1000);
      return !server_.runs().empty() && server_.runs().front().status == status;
    });
  };
  adjust_ = [](Program& program) {
    program.loss = [&job = program.scaffold.job()](Step& /*step*/) {
      job.services().vitals().AskToPreempt();
      return 0.0;
    };
  };
  EXPECT_TRUE(ends_as("KILLED"));
  adjust_ = [](Program& /*program*/) {};
  in_step_ = [](Step& /*step*/) { throw std::runtime_error("broken"); };
  EXPECT_TRUE(ends_as("FAILED"));
}

TEST_F(MlflowTest, KilledProcessesAndARollbackLeaveEachStepOnce) {
  const TempDirectory run;
  const auto train = [&](const char* fault) {
    return RunProcess({CONVOY_HOOKS_PROGRAM, run.path(), "14", fault, server_.url()}).exit_code;
  };
  for (const char* fault : {"kill-in-rollback", "kill-in-step-11", "kill-in-final-evaluation"}) {
    ASSERT_EQ(train(fault), 128 + SIGKILL) << fault;
  }
  ASSERT_EQ(train(""), 0);
  ASSERT_EQ(train(""), 0);

  Series expected;
  double sum = 0;
  for (int step = 1; step <= 14; ++step) expected.emplace(step, sum += step < 7 ? step - 1 : step);
  ASSERT_EQ(server_.runs().size(), 1U);
  EXPECT_EQ(server_.series("loss"), expected);
  EXPECT_THAT(server_.series("final/score"), ElementsAre(Pair(14, 7)));
  EXPECT_THAT(server_.series("spread.max"), ElementsAre(Pair(5, 2), Pair(10, 2)));
}

TEST_F(MlflowTest, AStoredSpoolWithATornLineIsSent) {
  fs::copy(CONVOY_FIXTURES "/record-v1", tester_.run_dir(), fs::copy_options::recursive);
  Job job = MakeSoloJob();
  const auto sink = MlflowSink(job, options_).value();
  ASSERT_OK(sink->Open({.id = "0123456789abcdef0123456789abcdef", .directory = tester_.run_dir()}));
  ASSERT_OK(sink->Start(9));
  ASSERT_OK(sink->Write(9, {{"loss", 9.0}}));
  sink->Close({});
  EXPECT_THAT(server_.series("loss"),
              ElementsAre(Pair(1, 0.1), Pair(2, 0.25), Pair(3, 1e-300), Pair(9, 9)));
  EXPECT_THAT(server_.series("a b"), ElementsAre(Pair(2, -INFINITY)));
}

TEST_F(MlflowTest, CredentialsReachTheServerButNoLogOrFile) {
  const std::string token = "s3cr3t-t0ken";
  const ScopedVariables variables({{"MLFLOW_TRACKING_URI", server_.url() + "\r"},
                                   {"MLFLOW_TRACKING_TOKEN", token + "\n"},
                                   {"MLFLOW_WORKSPACE", "team"}});
  options_.tracking_uri.clear();
  hyperparameters_["header"] = "Bearer " + token;
  AnswerAllWith({.status = 401, .body = R"({"message": "Bad token s3cr3t-t0ken"})"});
  const RunResult result = tester_.RunTo(3);
  EXPECT_THAT(result.log, Contains(HasSubstr("HTTP 401: 'Bad token (hidden)'")));
  EXPECT_THAT(result.log, Each(Not(HasSubstr(token))));
  EXPECT_EQ(server_.requests().back().Header("authorization"), "Bearer " + token);
  EXPECT_EQ(server_.requests().back().Header("x-mlflow-workspace"), "team");
  for (const auto& file : fs::recursive_directory_iterator(tester_.run_dir())) {
    if (!file.is_regular_file()) continue;
    EXPECT_THAT(ReadFile(file), Not(HasSubstr(token))) << file;
  }

  server_.set_filter({});
  const ScopedVariables basic(
      {{"MLFLOW_TRACKING_USERNAME", "ada"}, {"MLFLOW_TRACKING_PASSWORD", "pw"}});
  ASSERT_OK(tester_.RunTo(4).status);
  EXPECT_EQ(server_.requests().back().Header("authorization"), "Basic YWRhOnB3");
  EXPECT_EQ(server_.runs().at(0).params["header"], "Bearer (hidden)");
}

TEST_F(MlflowTest, APasswordInTheUrlIsSentAndNotShown) {
  options_.tracking_uri = "http://ada:pw@" + server_.url().substr(7);
  EXPECT_THAT(tester_.RunTo(1).log,
              AllOf(Contains(HasSubstr("at " + server_.url())), Each(Not(HasSubstr("ada:pw")))));
  EXPECT_EQ(server_.requests().back().Header("authorization"), "Basic YWRhOnB3");
}

TEST_F(MlflowTest, WhatCannotWorkIsRefusedBeforeTheFirstStep) {
  using enum absl::StatusCode;
  Job job = MakeSoloJob();
  EXPECT_THAT(MlflowSink(job), FailsWith(kInvalidArgument, "set MLFLOW_TRACKING_URI"));
  for (const char* uri : {"./mlruns", "databricks", "postgresql://ada:pw@localhost/mlflow",
                          "ada:pw@localhost:5000", "http://localhost:5000/#/experiments/1"}) {
    const absl::Status refused = MlflowSink(job, {.tracking_uri = uri}).status();
    EXPECT_THAT(refused, FailsWith(kInvalidArgument, "must be a server's URL"));
    EXPECT_THAT(std::string(refused.message()), Not(HasSubstr("pw")));
  }
  for (const char* name : {"MLFLOW_TRACKING_INSECURE_TLS", "MLFLOW_HTTP_REQUEST_TIMEOUT",
                           "MLFLOW_TRACKING_AUTH", "MLFLOW_TRACKING_TOKEN"}) {
    const ScopedVariables variables({{name, std::string("a\nb")}});
    EXPECT_THAT(MlflowSink(job, options_), FailsWith(kInvalidArgument, name));
  }
  adjust_ = [](Program& program) { program.options.run_dir.clear(); };
  const RunResult result = tester_.RunTo(3);
  EXPECT_THAT(result.status, FailsWith(kInvalidArgument, "needs a run directory"));
  EXPECT_THAT(server_.requests(), IsEmpty());
}

TEST_F(MlflowTest, AFollowerIsARunOfItsOwnThatGoesOnAfterARestart) {
  const TempDirectory own;
  const auto follow = [&](int64_t last_step) {
    Job job = MakeSoloJob({.default_run_dir = own.path()});
    Scaffold scaffold(job);
    const Evaluation test{1, 1, [](EvaluationBatch& batch) { batch.Log("score", 3); }};
    return FollowRun(scaffold, test,
                     {.run_dir = tester_.run_dir(),
                      .sinks = {MlflowSink(job, options_).value()},
                      .last_step = last_step});
  };
  ASSERT_OK(tester_.RunTo(20).status);
  ASSERT_OK(follow(10));
  ASSERT_OK(follow(20));
  ASSERT_EQ(server_.runs().size(), 2U);
  EXPECT_THAT(server_.runs()[1].metrics["eval/score"], ElementsAre(Key(0), Key(10), Key(20)));
}

TEST(MlflowKeyTest, NamesThatMlflowWouldRefuseAreEscapedAndStayDistinct) {
  EXPECT_EQ(mlflow::KeyFor("eval/top-1 acc_2.mean"), "eval/top-1 acc_2.mean");
  EXPECT_EQ(mlflow::KeyFor("recall@5"), "recall_405");
  EXPECT_EQ(mlflow::KeyFor("caf\xe9\n"), "caf_e9_0a");
  EXPECT_EQ(mlflow::KeyFor("/a//../b/"), "_2fa/_2f_2e./b_2f");
  const std::string long_name(300, 'x');
  EXPECT_LE(mlflow::RedoneKey(mlflow::KeyFor(long_name), 1000).size(), 250U);
  EXPECT_NE(mlflow::KeyFor(long_name + "a"), mlflow::KeyFor(long_name + "b"));
}

}  // namespace
}  // namespace convoy::test
