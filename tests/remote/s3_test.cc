// S3's settings and operations, against the stand-in.
#include "remote/internal/s3.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "remote/s3_settings.h"
#include "tests/remote/bytes.h"
#include "tests/support/files.h"
#include "tests/support/s3_server.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Request = HttpServer::Request;
using Response = HttpServer::Response;

class S3Test : public ::testing::Test {
 protected:
  static std::vector<std::string> Match(const std::string& pattern) {
    const std::vector<ObjectInfo> objects = MatchObjects("s3://bucket/" + pattern).value();
    std::vector<std::string> keys;
    keys.reserve(objects.size());
    for (const ObjectInfo& object : objects) {
      keys.push_back(object.location.substr(sizeof "s3://bucket"));
    }
    return keys;
  }

  absl::Status UploadInPartsOf100(const std::string& bytes) {
    WriteFile(folder_ / "file", bytes);
    const auto file = MakePosixFileSystem()->OpenForReading(folder_ / "file").value();
    return s3::Upload(client_, "s3://bucket/big", *file, 100);
  }

  TempDirectory folder_;
  S3Server server_{/*page_size=*/3};
  ObjectClient client_{RemoteOptions()};
};

// It only builds the URLs, and sends nothing.
TEST_F(S3Test, ABucketIsReachedThroughItsHostUnlessAnEndpointIsGiven) {
  const auto resolve = [](const S3Settings& settings, const char* url) {
    return settings.Resolve(SplitUrl(url));
  };
  EXPECT_THAT(resolve({.region = "eu-west-1"}, "s3://my-data/a b+c/é?.tar"),
              IsOkAndHolds("https://my-data.s3.eu-west-1.amazonaws.com/a%20b%2Bc/%C3%A9%3F.tar"));
  EXPECT_THAT(resolve({}, "s3://my.data/x"),
              IsOkAndHolds("https://s3.us-east-1.amazonaws.com/my.data/x"));
  EXPECT_THAT(resolve({.endpoint = "http://store:9000/"}, "s3://b/x"),
              IsOkAndHolds("http://store:9000/b/x"));
  EXPECT_THAT(resolve({}, "s3://host:9000/x"), FailsWith(kInvalidArgument, "AWS_ENDPOINT_URL"));
  EXPECT_THAT(resolve({}, "s3://b/../other/x"), FailsWith(kInvalidArgument, "between its slashes"));
  EXPECT_THAT(resolve({}, "s3://key:se/cret@b/x"), FailsWith(kInvalidArgument, "takes no keys"));
}

TEST_F(S3Test, ARequestIsSignedForItsRegionAndCarriesTheToken) {
  const ScopedVariables region(ScopedVariables::Values{{"AWS_REGION", "eu-west-1\r"}});
  server_.Put("a", "text");
  EXPECT_THAT(ReadObject("s3://bucket/a"), IsOkAndHolds("text"));
  const Request request = server_.http().requests().back();
  EXPECT_THAT(request.Header("authorization"), HasSubstr("/eu-west-1/s3/aws4_request"));
  EXPECT_THAT(request.Header("authorization"), HasSubstr(";x-amz-security-token"));
  EXPECT_EQ(request.Header("x-amz-security-token"), S3Server::kSessionToken);
}

TEST_F(S3Test, ABucketInAnotherRegionIsFollowedThere) {
  server_.Put("a", "text");
  server_.Intercept([](const Request& request) -> std::optional<Response> {
    if (request.Header("authorization").find("/ap-south-1/") != std::string::npos) return {};
    return Response{301, "", {{"x-amz-bucket-region", "ap-south-1"}}};
  });
  EXPECT_THAT(ReadObject("s3://bucket/a"), IsOkAndHolds("text"));
}

TEST_F(S3Test, KeysThatAreRenewedInTheFileOfCredentialsTakeEffect) {
  const ScopedVariables from_file({{"AWS_ACCESS_KEY_ID", std::nullopt},
                                   {"AWS_SECRET_ACCESS_KEY", std::nullopt},
                                   {"AWS_SHARED_CREDENTIALS_FILE", (folder_ / "keys").string()},
                                   {"AWS_PROFILE", "work"}});
  const auto write = [&](const std::string& key) {
    WriteFile(folder_ / "keys", "\xef\xbb\xbf[work]\r\n# Mine.\r\naws_access_key_id = " + key +
                                    "\r\naws_secret_access_key=s=\r\n[default]\r\n"
                                    "aws_access_key_id = OTHER\r\n");
  };
  EXPECT_THAT(s3::Put(client_, "s3://bucket/a", ""), FailsWith(kInvalidArgument, "under [work]"));
  write("EXPIRED");
  EXPECT_THAT(s3::Put(client_, "s3://bucket/a", ""), FailsWith(kPermissionDenied, "the keys"));
  write(S3Server::kAccessKey);
  EXPECT_OK(s3::Put(client_, "s3://bucket/a", ""));
  EXPECT_EQ(server_.http().requests().back().Header("x-amz-security-token"), "");
}

TEST_F(S3Test, WithoutKeysNothingIsSigned) {
  const ScopedVariables none(
      {{"AWS_ACCESS_KEY_ID", std::nullopt}, {"AWS_SECRET_ACCESS_KEY", std::nullopt}});
  EXPECT_THAT(StatObject("s3://bucket/a"), FailsWith(kPermissionDenied, "No keys were sent"));
  EXPECT_EQ(server_.http().requests().at(0).Header("authorization"), "");
}

TEST_F(S3Test, AServerThatRepeatsTheKeysDoesNotGetThemIntoTheError) {
  server_.Intercept([](const Request&) {
    return S3Server::Error(403, "Bad",
                           absl::StrCat("\x1b", S3Server::kAccessKey, " ", S3Server::kSessionToken,
                                        " ", S3Server::kSecretKey));
  });
  EXPECT_THAT(StatObject("s3://bucket/a"),
              FailsWith(kPermissionDenied, "403 Bad (\\x1b(hidden) (hidden) (hidden))"));
}

TEST_F(S3Test, PatternsMatchAsInAShellOverSeveralPages) {
  for (const char* key : {"d/a&b <1>.tar", "d/1.tar", "d/2.tar", "d/3.txt", "d/.4.tar", "d/[5].tar",
                          "d/e/", "d/e/6.tar", "d/f/7.tar", "dd/8.tar"}) {
    server_.Put(key, "x");
  }
  EXPECT_THAT(Match("d/*.tar"), ElementsAre("d/1.tar", "d/2.tar", "d/[5].tar", "d/a&b <1>.tar"));
  EXPECT_THAT(Match("d/*/?.tar"), ElementsAre("d/e/6.tar", "d/f/7.tar"));
  EXPECT_THAT(Match("d/[5].tar"), ElementsAre("d/[5].tar"));
  EXPECT_THAT(Match("d/a&b <1>.tar"), ElementsAre("d/a&b <1>.tar"));
  EXPECT_THAT(Match("d"), IsEmpty());
  EXPECT_THAT(MatchObjects("s3://other/x"), FailsWith(kFailedPrecondition, "Create the bucket"));
}

TEST_F(S3Test, ManyObjectsAreLookedUpByAListingOrElseOneByOne) {
  std::vector<std::string> urls;
  for (int i = 29; i >= 0; --i) {
    server_.Put(absl::StrFormat("s-%02d", i), std::string(i + 1, 'x'));
    urls.push_back(absl::StrFormat("s3://bucket/s-%02d", i));
  }
  const std::vector<ObjectInfo> listed = StatObjects(urls).value();
  EXPECT_EQ(server_.http().requests().size(), 10 + 1);
  server_.Intercept([](const Request& request) -> std::optional<Response> {
    if (request.path != "/bucket") return {};
    return S3Server::Error(403, "AccessDenied");
  });
  const std::vector<ObjectInfo> asked = StatObjects(urls).value();
  for (size_t i = 0; i < urls.size(); ++i) {
    EXPECT_EQ(listed.at(i).size, 30 - i);
    EXPECT_EQ(asked.at(i).size, 30 - i);
    EXPECT_EQ(listed.at(i).version, asked.at(i).version);
  }
  server_.Remove("s-17");
  EXPECT_THAT(StatObjects(urls), FailsWith(kNotFound, "s3://bucket/s-17"));
}

TEST_F(S3Test, AListingThatIsNoneOrNeverEndsIsAnError) {
  for (const char* page :
       {"<html>Welcome</html>",
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>"
        "again</NextContinuationToken></ListBucketResult>"}) {
    server_.Intercept([page](const Request&) { return Response{.body = page}; });
    EXPECT_THAT(MatchObjects("s3://bucket/*"), FailsWith(kFailedPrecondition, "no listing of S3"));
  }
}

TEST_F(S3Test, AnUploadInPartsOutlastsALostPartAndAnErrorBehindTheStatus200) {
  std::atomic<bool> lost_part = false;
  std::atomic<bool> failed_end = false;
  server_.Intercept([&](const Request& request) -> std::optional<Response> {
    if (request.target.find("partNumber=3&") != std::string::npos && !lost_part.exchange(true)) {
      return Response{.fault = Response::Fault::kClose};
    }
    if (request.body.starts_with("<Complete") && !failed_end.exchange(true)) {
      return S3Server::Error(200, "InternalError");
    }
    return {};
  });
  ASSERT_OK(UploadInPartsOf100(Noise(1234)));
  EXPECT_TRUE(lost_part && failed_end);
  EXPECT_TRUE(server_.objects().at("big") == Noise(1234));
}

TEST_F(S3Test, AFailedUploadLeavesNoObjectAndItsPartsAreDiscarded) {
  std::atomic<bool> may_abort = true;
  server_.Intercept([&](const Request& request) -> std::optional<Response> {
    if (request.method == "PUT" || (request.method == "DELETE" && !may_abort)) {
      return S3Server::Error(403, "AccessDenied");
    }
    return {};
  });
  EXPECT_THAT(UploadInPartsOf100(Noise(300)), FailsWith(kPermissionDenied, "s3://bucket/big"));
  may_abort = false;
  EXPECT_THAT(UploadInPartsOf100(Noise(300)), Not(IsOk()));
  may_abort = true;
  EXPECT_OK(s3::AbortUploads(client_, "s3://bucket/other"));
  EXPECT_THAT(server_.objects(), IsEmpty());
  EXPECT_GE(server_.unfinished_uploads(), 1);
  EXPECT_OK(s3::AbortUploads(client_, "s3://bucket/b"));
  EXPECT_EQ(server_.unfinished_uploads(), 0);
}

}  // namespace
}  // namespace convoy::test
