// Reading objects from a web server and from disk.
#include "convoy/remote/objects.h"

#include <atomic>

#include "tests/remote/bytes.h"
#include "tests/support/files.h"
#include "tests/support/http_server.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::HasSubstr;
using ::testing::Not;
using Fault = HttpServer::Response::Fault;
using Request = HttpServer::Request;
using Response = HttpServer::Response;

std::unique_ptr<ObjectReader> OpenReader(const std::string& location,
                                         const RemoteOptions& options = {}) {
  return ObjectReader::Open(StatObject(location).value(), options).value();
}

TEST(ObjectReaderTest, ReadsAnyRangeOfAFileOrAUrlWithOrWithoutRangesOnTheServer) {
  const std::string bytes = Noise(3'000'000);
  const TempDirectory folder;
  WriteFile(folder / "x", bytes);
  const HttpServer server([&](const Request& request) {
    return ServeBytes(request.path == "/whole" ? Request() : request, bytes, "v1");
  });
  for (const std::string& location :
       {(folder / "x").string(), server.url() + "/ranged", server.url() + "/whole"}) {
    const auto reader = OpenReader(location);
    for (const auto& [offset, size] : std::vector<std::pair<size_t, size_t>>{
             {0, 10}, {10, 70'000}, {80'000, 5}, {2'500'000, 9}, {3, 1}, {2'999'990, 50}}) {
      EXPECT_TRUE(ReadBytes(*reader, offset, size).value() == bytes.substr(offset, size))
          << location << " at " << offset;
    }
    EXPECT_THAT(ReadBytes(*reader, 4'000'000, 5), IsOkAndHolds(""));
  }
}

TEST(ObjectReaderTest, ReadsThatFollowOneAnotherShareRequestsAndAConnection) {
  const std::string bytes = Noise(5'000'000);
  const HttpServer server([&](const Request& request) { return ServeBytes(request, bytes, "v"); });
  const auto reader = OpenReader(server.url());
  std::string read;
  while (read.size() < bytes.size()) read += ReadBytes(*reader, read.size(), 10'000).value();
  EXPECT_TRUE(read == bytes);
  EXPECT_EQ(server.requests().size(), 1 + 4);
  EXPECT_EQ(server.connections(), 1 + 1);
}

TEST(ObjectReaderTest, GoesOnFromWhereAResponseBrokeOrStalled) {
  const std::string bytes = Noise(50'000);
  std::atomic<int> count = 0;
  const HttpServer server([&](const Request& request) {
    const int number = count++;
    if (number == 0 || number == 3) return Response{.status = 503};
    Response response = ServeBytes(request, bytes, "v");
    if (response.body.size() > 10'000) {
      response.fault = number == 4 ? Fault::kHang : Fault::kClose;
      response.fault_after = 10'000;
    }
    return response;
  });
  // There are more failures than attempts, but never that many in a row.
  const auto read = ReadObject(server.url(), {.attempts = 4, .stall_timeout = absl::Seconds(0.5)});
  ASSERT_OK(read);
  EXPECT_TRUE(*read == bytes);
  EXPECT_EQ(server.requests().back().Header("range"), "bytes=40000-49999");
}

TEST(ObjectReaderTest, AnObjectThatChangesUnderItsReaderIsAnError) {
  std::atomic<uint64_t> version = 1;
  std::atomic<size_t> size = 200'000;
  const HttpServer server([&](const Request& request) {
    return ServeBytes(request, Noise(size, version), std::to_string(version));
  });
  const auto reader = OpenReader(server.url());
  ASSERT_OK(ReadBytes(*reader, 0, 100));
  version = 2;
  EXPECT_THAT(ReadBytes(*reader, 100, 150'000), FailsWith(kFailedPrecondition, "has changed"));
  version = 1;
  for (const size_t other : {199'999, 10}) {
    size = other;
    EXPECT_THAT(ReadBytes(*reader, 150'000, 5), FailsWith(kFailedPrecondition, "has changed"));
  }
}

TEST(ObjectReaderTest, GivesUpAfterItsAttemptsOrWhenItIsStopped) {
  const HttpServer server([](const Request&) { return Response{.status = 500}; });
  EXPECT_THAT(StatObject(server.url(), {.attempts = 3}),
              FailsWith(kUnavailable, "answered 500, in 3 attempts"));
  EXPECT_EQ(server.requests().size(), 3);
  const auto has_asked_again = [&] { return server.requests().size() > 4; };
  EXPECT_THAT(StatObject(server.url(), {.should_stop = has_asked_again, .attempts = 1000}),
              FailsWith(kCancelled, "interrupted"));
}

TEST(ObjectReaderTest, AnEmptyObjectAndAMissingOneDiffer) {
  const HttpServer server([](const Request& request) {
    return request.path == "/an empty" ? ServeBytes(request, "", "v") : Response{.status = 404};
  });
  EXPECT_THAT(ReadObject(server.url() + "/an empty"), IsOkAndHolds(""));
  EXPECT_THAT(StatObject(server.url() + "/x"), FailsWith(kNotFound, server.url() + "/x: "));
  EXPECT_THAT(StatObject("gs://bucket/x"), FailsWith(kInvalidArgument, "reads only s3://"));
}

TEST(ObjectReaderTest, NoErrorShowsTheSecretsOfItsUrl) {
  const HttpServer server([](const Request& request) {
    const std::string echo = "<Code>Denied</Code><Message>" + request.target + "</Message>";
    if (request.path == "/cut") return Response{.fault = Fault::kClose};
    if (request.path == "/loop") return Response{302, "", {{"Location", request.target}}};
    if (request.path == "/bad") return Response{302, "", {{"Location", "http://[?sig=hush"}}};
    return Response{.status = std::stoi(request.path.substr(1)), .body = echo};
  });
  const std::string host = "127.0.0.1:" + std::to_string(server.port());
  for (const char* path : {"/403", "/404", "/400", "/503", "/cut", "/loop", "/bad", "99999/x"}) {
    const absl::Status status =
        StatObject("http://me:hush@" + host + path + "?sig=hush", {.attempts = 1}).status();
    EXPECT_THAT(std::string(status.message()), HasSubstr("http://" + host + path + ": "));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
}

}  // namespace
}  // namespace convoy::test
