// Weights and TFRecord shards that are named by URL.
#include <filesystem>

#include "checkpoint/internal/safetensors.h"
#include "convoy/convoy.h"
#include "tests/input/pipeline_run.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/s3_server.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using Request = HttpServer::Request;
using Response = HttpServer::Response;

class UrlSourceTest : public ::testing::Test {
 protected:
  void PutFolder(const std::filesystem::path& folder, const std::string& prefix) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      s3_.Put(prefix + entry.path().lexically_relative(folder).string(), ReadFile(entry.path()));
    }
  }

  // Returns a safetensors file whose one tensor is the byte `value`.
  static std::string OneByte(const std::string& name, char value) {
    std::vector<SafetensorsEntry> entries = {{name, {DType::kU8, {1}}}};
    return EncodeSafetensorsHeader(entries).value() + value;
  }

  static std::map<std::string, std::string> TensorsAt(const std::string& location) {
    const auto source = OpenTensorSource(location).value();
    std::map<std::string, std::string> tensors;
    for (const auto& [name, spec] : source->contents().tensors) {
      tensors[name].resize(spec.bytes());
      EXPECT_OK(source->Read(name, std::as_writable_bytes(std::span(tensors[name]))));
    }
    return tensors;
  }

  TempDirectory folder_;
  S3Server s3_;
  // It serves the same objects, without listings, and only to the right query.
  HttpServer web_{[this](const Request& request) {
    const auto objects = s3_.objects();
    const auto found = objects.find(request.path.substr(1));
    if (!request.target.ends_with("?sig=hush")) return Response{.status = 403};
    return found == objects.end() ? Response{.status = 404}
                                  : ServeBytes(request, found->second, "v");
  }};
};

TEST_F(UrlSourceTest, ARunItsCheckpointAndTensorFlowsReadAsTheyDoFromDisk) {
  const std::string run = CONVOY_FIXTURES "/run-v1";
  const std::string tensorflow = CONVOY_FIXTURES "/tensorflow/partitioned";
  PutFolder(run, "run/");
  PutFolder(tensorflow, "tf/");
  s3_.Put("run/checkpoints/step-9999/rank-0.safetensors", "An upload that is under way.");
  std::vector<absl::Status> passed_over;
  const std::string newest =
      OpenTensorSource("s3://bucket/run", {}, &passed_over).value()->contents().path;
  EXPECT_TRUE(passed_over.empty());
  const std::string on_web = web_.url() + newest.substr(sizeof "s3://bucket" - 1) + "?sig=hush";
  for (const std::string& url : {std::string("s3://bucket/run/"), newest, on_web}) {
    EXPECT_TRUE(TensorsAt(url) == TensorsAt(run)) << url;
  }
  EXPECT_TRUE(TensorsAt("s3://bucket/tf/model.index") == TensorsAt(tensorflow));
}

TEST_F(UrlSourceTest, AHuggingFaceFolderOpensAndItsErrorsHideTheQuery) {
  s3_.Put("hf/model.safetensors.index.json", R"({"weight_map": {"a": "one", "b": "two"}})");
  s3_.Put("hf/one", OneByte("a", '1'));
  const std::string on_web = web_.url() + "/hf?sig=hush";
  const absl::Status lacking = OpenTensorSource(on_web).status();
  EXPECT_THAT(lacking, FailsWith(kDataLoss, "lacks 'two'"));
  EXPECT_THAT(lacking.ToString(), Not(HasSubstr("hush")));

  s3_.Put("hf/two", OneByte("b", '2'));
  const std::map<std::string, std::string> both = {{"a", "1"}, {"b", "2"}};
  EXPECT_EQ(TensorsAt("s3://bucket/hf"), both);
  EXPECT_EQ(TensorsAt(on_web), both);
  EXPECT_EQ(TensorsAt("s3://bucket/hf/one").at("a"), "1");
  EXPECT_THAT(OpenTensorSource("s3://bucket/none"), FailsWith(kNotFound, "s3://bucket/none"));
}

TEST_F(UrlSourceTest, AWarmStartReadsAPresignedUrlAndLogsItWithoutTheSignature) {
  s3_.Put("w.safetensors", OneByte("weight", 7));
  const auto results = RunRanks(2, [&](Job& job) {
    std::vector<uint8_t> weight(1);
    Scaffold scaffold(job);
    scaffold.AddVariable("weight", weight);
    scaffold.startup().init_fn = WarmStartFrom(web_.url() + "/w.safetensors?sig=hush");
    auto session = MonitoredTrainingSession(scaffold).value();
    EXPECT_EQ(weight.front(), 7);
    return session.Close();
  });
  EXPECT_OK(results.front().status);
  EXPECT_THAT(results.front().log, Contains(HasSubstr("from " + web_.url() + "/w.safetensors: ")));
}

TEST_F(UrlSourceTest, RecordsComeAsFromDiskAndARunResumesAfterTheyHaveMoved) {
  for (const Compression compression : {Compression::kNone, Compression::kGzip}) {
    const TempDirectory run_dir;
    PipelineRun run{.ranks = 2,
                    .files = {.patterns = {WriteIds(folder_.path(), {9, 140, 0, 19}, compression)},
                              .window_records = 8,
                              .open_files = 2},
                    .options = {.global_batch = 4, .seed = 5, .epochs = 1}};
    PutFolder(folder_.path(), "data/");
    const Trained unbroken = Train(run);
    run.training = {.run_dir = run_dir.path(), .last_step = 7};
    const Trained first = Train(run);
    run.training.last_step.reset();
    run.files.patterns = {"s3://bucket/data/[0-2]", web_.url() + "/data/3?sig=hush"};
    const Trained rest = Train(run);
    ASSERT_OK(rest.status);
    EXPECT_EQ(Joined({Joined(first.batches), Joined(rest.batches)}), Joined(unbroken.batches));
  }
}

TEST_F(UrlSourceTest, AMissingOrDamagedShardIsNamedWithoutSecrets) {
  s3_.Put("x-0-of-3", "");
  s3_.Put("x-2-of-3", "This is no TFRecord file.");
  EXPECT_THAT(RecordSet::Open({"s3://bucket/x-*"}), FailsWith(kNotFound, "s3://bucket/x-1-of-3"));
  EXPECT_THAT(RecordSet::Open({"s3://bucket/y*"}), FailsWith(kNotFound, "No object matches"));
  const absl::Status damaged =
      RecordReader::Open(web_.url() + "/x-2-of-3?sig=hush").value().Next().status();
  EXPECT_THAT(std::string(damaged.message()), HasSubstr(web_.url() + "/x-2-of-3 is "));
}

}  // namespace
}  // namespace convoy::test
