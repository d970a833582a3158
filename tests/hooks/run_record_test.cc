// What a run records about its starts, and when it keeps its id.
#include <filesystem>

#include "convoy/core/version.h"
#include "convoy/testing/hook_tester.h"
#include "hooks/run_record/secrets.h"
#include "nlohmann/json.hpp"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/variables.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class RunRecordTest : public ::testing::Test {
 protected:
  fs::path path() const { return tester_.run_dir() / "convoy-run.json"; }
  json Record() const { return json::parse(ReadFile(path())); }

  HookTester tester_{3, [](Program& program) {
                       program.options.hyperparameters = {{"name", "caf\xe9"}, {"api_key", "k"}};
                     }};
};

TEST_F(RunRecordTest, EachStartThatTrainsIsAddedUnderOneId) {
  ASSERT_OK(tester_.CrashAfter(15).status);
  const json id = Record()["id"];
  ASSERT_OK(tester_.RunTo(20).status);
  ASSERT_OK(tester_.RunTo(20).status);
  EXPECT_EQ(Record()["id"], id);
  json starts = Record()["starts"];
  ASSERT_EQ(starts.size(), 2U);
  EXPECT_TRUE(starts[0]["resumed_from"].is_null());
  EXPECT_EQ(starts[1]["resumed_from"], 10);
  EXPECT_EQ(starts[1]["options"], json({{"name", "caf\ufffd"},
                                        {"api_key", "(hidden)"},
                                        {"convoy.last_step", "20"},
                                        {"convoy.save_every", "10"},
                                        {"convoy.summary_every", "1"}}));
  EXPECT_THAT(starts[1]["command"][0].get<std::string>(), HasSubstr("monitors_test"));
  EXPECT_EQ(starts[1]["working_directory"], fs::current_path().string());
  EXPECT_EQ(starts[1]["versions"]["convoy"], Version());
  EXPECT_EQ(starts[1]["hosts"][0]["ranks"], 3);
}

TEST_F(RunRecordTest, ARunThatStartsOverIsANewRun) {
  ASSERT_OK(tester_.RunTo(5).status);
  const json id = Record()["id"];
  fs::remove_all(tester_.run_dir() / "checkpoints");
  ASSERT_OK(tester_.RunTo(5).status);
  EXPECT_NE(Record()["id"], id);
  EXPECT_EQ(Record()["starts"].size(), 1U);
}

TEST_F(RunRecordTest, AStoredRecordGoesOnAndKeepsItsFirstStartAmongAHundred) {
  ASSERT_OK(tester_.RunTo(1).status);
  json stored = json::parse(ReadFile(CONVOY_FIXTURES "/record-v1/convoy-run.json"));
  while (stored["starts"].size() < 100) stored["starts"].push_back({{"job", "another"}});
  WriteFile(path(), stored.dump());
  ASSERT_OK(tester_.RunTo(2).status);
  json record = Record();
  EXPECT_EQ(record["id"], stored["id"]);
  EXPECT_EQ(record["starts"].size(), 100U);
  EXPECT_EQ(record["starts"].front(), stored["starts"].front());
  EXPECT_EQ(record["starts"].back()["resumed_from"], 1);
}

TEST_F(RunRecordTest, AFileOfThatNameThatConvoyDidNotWriteIsLeftAlone) {
  for (const char* text : {"", "[1]", R"({"id": "../x", "starts": [{"job": ""}]})"}) {
    WriteFile(path(), text);
    const RunResult result = tester_.RunTo(5);
    EXPECT_OK(result.status);
    EXPECT_THAT(result.log,
                Contains(HasSubstr("convoy-run.json is not a record that convoy wrote")));
    EXPECT_EQ(ReadFile(path()), text);
  }
}

TEST_F(RunRecordTest, TheCommonNameRunJsonIsLeftToTheProgram) {
  const fs::path own = tester_.run_dir() / "run.json";
  ASSERT_OK(tester_.RunTo(5).status);
  EXPECT_FALSE(fs::exists(own));
  WriteFile(own, R"({"lr": 0.1})");
  const RunResult result = tester_.RunTo(10);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, Each(Not(HasSubstr("run.json"))));
  EXPECT_EQ(ReadFile(own), R"({"lr": 0.1})");
  EXPECT_EQ(Record()["starts"].size(), 2U);
}

TEST(RecordableCommandTest, CredentialsAreHiddenAndAllElseStays) {
  const ScopedVariables variables({{"HF_TOKEN", "hf_abcdefgh"}, {"SHORT_TOKEN", "1"}});
  EXPECT_THAT(RecordableCommand({"train", "--hf-token", "abc", "--Password=1", "wandb.api_key=k",
                                 "--header", "Bearer hf_abcdefgh", "--use-token", "--data",
                                 "https://u:p@host/a.tar?token=s", "--mirror=s3://k:s@bucket"}),
              ElementsAre("train", "--hf-token", "(hidden)", "--Password=(hidden)",
                          "wandb.api_key=(hidden)", "--header", "Bearer (hidden)", "--use-token",
                          "--data", "https://host/a.tar", "--mirror=s3://bucket"));
  const std::vector<std::string> plain = {
      "train",        "--max-tokens", "1", "--eos-token",    "2",
      "--token-file", "a.bin",        "",  "--label-key=cls"};
  EXPECT_EQ(RecordableCommand(plain), plain);
}

}  // namespace
}  // namespace convoy::test
