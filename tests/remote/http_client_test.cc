// The HTTP client, against a server that misbehaves.
#include "remote/internal/http_client.h"

#include "tests/support/http_server.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using Fault = HttpServer::Response::Fault;
using Request = HttpServer::Request;
using Response = HttpServer::Response;

TEST(HttpClientTest, ReturnsAnyStatusAndKeepsItsConnection) {
  const HttpServer server([](const Request& request) {
    return Response{418, request.method + request.body + request.Header("x-a"), {{"X-B", "b"}}};
  });
  HttpClient client;
  for (const std::string method : {"POST", "PUT"}) {
    const auto response = client.Send(
        {.method = method, .url = server.url(), .headers = {{"X-A", "a"}}, .body = "-"});
    ASSERT_OK(response);
    EXPECT_EQ(response->status, 418);
    EXPECT_EQ(response->body, method + "-a");
    EXPECT_EQ(response->Header("x-b"), "b");
  }
  EXPECT_EQ(server.connections(), 1);
}

TEST(HttpClientTest, AWaitEndsAtItsTimeoutOrOnRequest) {
  const HttpServer server([](const Request&) { return Response{.fault = Fault::kHang}; });
  HttpClient client;
  EXPECT_THAT(client.Send({.url = server.url(), .timeout = absl::Milliseconds(20)}),
              FailsWith(kUnavailable, "did not answer within 20ms"));
  EXPECT_THAT(client.Send({.url = server.url(), .stall_timeout = absl::Milliseconds(30)}),
              FailsWith(kUnavailable, "did not answer within 30ms"));
  const auto has_arrived = [&] { return server.requests().back().path == "/last"; };
  EXPECT_THAT(client.Send({.url = server.url() + "/last", .stall_timeout = absl::Hours(1)},
                          [&] { return !server.requests().empty() && has_arrived(); }),
              FailsWith(kCancelled, "interrupted"));
}

TEST(HttpClientTest, RefusesLongAnswersAndInjectedLines) {
  const HttpServer server([](const Request&) { return Response{.body = "12345"}; });
  HttpClient client;
  EXPECT_THAT(client.Send({.url = server.url(), .headers = {{"a", "b\r\nc: d"}}}),
              FailsWith(kInvalidArgument, "control character"));
  EXPECT_THAT(client.Send({.url = server.url() + "/\r\nc: d"}),
              FailsWith(kInvalidArgument, "control character"));
  EXPECT_TRUE(server.requests().empty());
  EXPECT_THAT(client.Send({.url = server.url(), .most_response_bytes = 4}),
              FailsWith(kResourceExhausted, "limit of 4 bytes"));
}

TEST(HttpClientTest, ARedirectTakesNoPasswordToAnotherServer) {
  const HttpServer target([](const Request&) { return Response{.body = "here"}; });
  const HttpServer first(
      [&](const Request&) { return Response{302, "moved", {{"Location", target.url()}}}; });
  const std::string url = "http://me:pw@127.0.0.1:" + std::to_string(first.port());
  HttpClient client;
  EXPECT_EQ(client.Send({.url = url}).value().status, 302);
  EXPECT_EQ(client.Send({.url = url, .follow_redirects = true}).value().body, "here");
  EXPECT_EQ(first.requests().back().Header("authorization"), "Basic bWU6cHc=");
  EXPECT_EQ(target.requests().at(0).Header("authorization"), "");
}

}  // namespace
}  // namespace convoy::test
