// The sinks for Prometheus. python/tests/monitors_test.py gives their output to Prometheus itself.
#include "convoy/metrics/prometheus.h"

#include <cmath>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "convoy/core/version.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/ranks.h"
#include "metrics/prometheus/page_server.h"
#include "remote/internal/http_client.h"
#include "tests/support/files.h"
#include "tests/support/http_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

class PrometheusTest : public ::testing::Test {
 protected:
  // Waits for a line of the log that begins so, and returns the rest of it.
  std::string AwaitLine(const std::string& start) const {
    std::string rest;
    EXPECT_TRUE(WaitUntil([&] {
      for (const std::string& line : log_->lines()) {
        if (line.starts_with(start)) rest = line.substr(start.size());
      }
      return !rest.empty();
    }));
    return rest;
  }

  // Returns the address and port at which the sink serves.
  std::string AwaitAddress() const {
    return std::string(absl::StripSuffix(AwaitLine("Prometheus can scrape http://"), "/metrics"));
  }

  static absl::StatusOr<HttpResponse> Fetch(const std::string& target, const char* method = "GET") {
    return HttpClient().Send({.method = method, .url = "http://" + target});
  }

  const std::shared_ptr<RecordingLogger> log_ = std::make_shared<RecordingLogger>();
  Job job_ = MakeSoloJob({.logger = log_, .clock = std::make_shared<FakeClock>()});
  const RunRecord run_{.id = "1f", .directory = "/runs/a\"b"};
};

TEST_F(PrometheusTest, AScrapeHasTheLatestValueOfEachNameThatIsNotLost) {
  const auto sink = PrometheusSink(job_, "0").value();
  ASSERT_OK(sink->Open(run_));
  const std::string address = AwaitAddress();
  EXPECT_TRUE(address.starts_with("127.0.0.1:"));
  ASSERT_OK(sink->Write(1, {{"loss", 2.0}, {"a\\\n\"\xe9", -INFINITY}, {"nan", NAN}}));
  ASSERT_OK(sink->Write(9, {{"lost", 1.0}}));
  ASSERT_OK(sink->Start(2));
  ASSERT_OK(sink->Write(2, {{"loss", 0.1}, {"note", std::string("text")}}));

  const std::string run = R"(run="a\"b",run_id="1f")";
  const HttpResponse response = Fetch(address + "/metrics").value();
  EXPECT_THAT(response.Header("content-type"), HasSubstr("text/plain; version=0.0.4"));
  EXPECT_THAT(response.body, AllOf(HasSubstr("\nconvoy_step{" + run + "} 2\n"),
                                   HasSubstr("\nconvoy_running{" + run + "} 1\n"),
                                   HasSubstr(absl::StrCat(",version=\"", Version(), "\"} 1\n")),
                                   HasSubstr("\nconvoy_metric{" + run + ",name=\"loss\"} 0.1\n"),
                                   HasSubstr(",name=\"nan\"} NaN\n"),
                                   HasSubstr(R"(,name="a\\\\\\n\\\"\\xe9"} -Inf)"),
                                   Not(HasSubstr("lost")), Not(HasSubstr("note"))));
  EXPECT_EQ(Fetch(address + "/")->status, 404);
  EXPECT_EQ(Fetch(address + "/metrics", "POST")->status, 405);

  sink->Close({});
  EXPECT_FALSE(Fetch(address + "/metrics").ok());
}

TEST_F(PrometheusTest, ClientsThatSayNothingKeepNoScrapeOut) {
  const auto sink = PrometheusSink(job_, "localhost:0").value();
  ASSERT_OK(sink->Open(run_));
  const auto address = prometheus::Address::Parse(AwaitAddress()).value();
  std::vector<Descriptor> idle;
  for (int i = 0; i < 50; ++i) {
    const int client = idle.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    ASSERT_EQ(connect(client, reinterpret_cast<const sockaddr*>(&address.storage), address.size),
              0);
  }
  EXPECT_EQ(Fetch(address.ToString() + "/metrics")->status, 200);
}

TEST_F(PrometheusTest, APortThatIsInUseIsTakenOnceItIsFree) {
  std::optional<HttpServer> other;
  other.emplace([](const HttpServer::Request&) { return HttpServer::Response(); });
  const auto sink = PrometheusSink(job_, absl::StrCat(other->port())).value();
  ASSERT_OK(sink->Open(run_));
  EXPECT_THAT(AwaitLine("warning: "), HasSubstr("Address already in use"));
  ASSERT_OK(sink->Write(7, {{"loss", 1.0}}));
  other.reset();
  EXPECT_THAT(Fetch(AwaitAddress() + "/metrics")->body, HasSubstr("} 7\n"));
}

TEST_F(PrometheusTest, AnAddressIsAPortWithOrWithoutAnIpAddress) {
  EXPECT_EQ(prometheus::Address::Parse(" 9400\r")->ToString(), "127.0.0.1:9400");
  EXPECT_EQ(prometheus::Address::Parse("0.0.0.0:80")->ToString(), "0.0.0.0:80");
  EXPECT_EQ(prometheus::Address::Parse("[::1]:80")->ToString(), "[::1]:80");
  for (const char* text : {"", ":9400", "65536", "-1", "node7:9400", "::1:80", "127.0.0.1"}) {
    EXPECT_THAT(PrometheusSink(job_, text),
                FailsWith(absl::StatusCode::kInvalidArgument, "Give a port"))
        << text;
  }
}

TEST_F(PrometheusTest, TheFileEndsWithTheLastStepAndAFaultInItFailsNoRun) {
  const TempDirectory folder;
  std::filesystem::path file = folder / "new/run.prom";
  HookTester tester(2, [&](Program& program) {
    program.options.extra_sinks = {PrometheusFileSink(program.scaffold.job(), file)};
    program.loss = [](Step& step) { return static_cast<double>(step.number()); };
  });
  ASSERT_OK(tester.RunTo(12).status);
  EXPECT_THAT(ReadFile(file),
              AllOf(HasSubstr("name=\"loss\"} 12.0\n"), HasSubstr("} 0\n# HELP convoy_step")));
  file /= "below.prom";
  const RunResult result = tester.RunTo(13);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, Contains(HasSubstr("Prometheus gets no metrics")));
}

}  // namespace
}  // namespace convoy::test
