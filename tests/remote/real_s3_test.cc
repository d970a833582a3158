// Against a real server. These tests need the curl command too.
#include <openssl/hmac.h>

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "remote/internal/s3.h"
#include "remote/xml.h"
#include "tests/launch/launch_test.h"
#include "tests/remote/bytes.h"
#include "tests/support/minio_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/variables.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::HasSubstr;
using ::testing::Not;

class RealS3MpiTest : public LaunchTest {
 protected:
  static constexpr const char* kUser = MinioServer::kAccessKey;
  static constexpr const char* kPassword = MinioServer::kSecretKey;

  void SetUp() override {
    if (!MinioServer::Program()) GTEST_SKIP() << MinioServer::kWhySkipped;
    server_.emplace();
  }

  static std::string Hmac(const std::string& key, const std::string& text) {
    std::array<unsigned char, 32> mac{};
    HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
         reinterpret_cast<const unsigned char*>(text.data()), text.size(), mac.data(), nullptr);
    return {mac.begin(), mac.end()};
  }

  // Follows S3's recipe for a presigned GET.
  std::string Presign(const std::string& path) const {
    const std::string time = absl::FormatTime("%Y%m%dT%H%M%SZ", absl::Now(), absl::UTCTimeZone());
    const std::string scope = time.substr(0, 8) + "/eu-west-1/s3/aws4_request";
    const std::string query = absl::StrCat(
        "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=", PercentEncode(kUser + ("/" + scope)),
        "&X-Amz-Date=", time, "&X-Amz-Expires=600&X-Amz-SignedHeaders=host");
    const std::string request = absl::StrCat("GET\n", path, "\n", query, "\nhost:", server_->host(),
                                             "\n\nhost\nUNSIGNED-PAYLOAD");
    std::string key = absl::StrCat("AWS4", kPassword);
    for (const auto part : absl::StrSplit(scope, '/')) key = Hmac(key, std::string(part));
    const std::string signature =
        Hmac(key, absl::StrCat("AWS4-HMAC-SHA256\n", time, "\n", scope, "\n", Sha256(request)));
    return absl::StrCat("https://", server_->host(), path, "?", query,
                        "&X-Amz-Signature=", absl::BytesToHexString(signature));
  }

  std::optional<MinioServer> server_;
  ObjectClient client_{RemoteOptions()};
};

TEST_F(RealS3MpiTest, OddKeysListingsPartsAndChangesWork) {
  const std::string odd = "s3://bucket/a b+c=d&e/é%20<'\">~!(1),;@#.tar";
  ASSERT_OK(s3::Put(client_, odd, "odd"));
  EXPECT_THAT(ReadObject(odd), IsOkAndHolds("odd"));
  EXPECT_EQ(MatchObjects("s3://bucket/a b+c=d&e/é%20*").value().at(0).location, odd);
  ASSERT_OK(s3::Delete(client_, odd));
  EXPECT_THAT(StatObject(odd), FailsWith(kNotFound, "NoSuchKey"));

  std::vector<std::string> urls;
  for (int i = 0; i < 1010; ++i) {
    urls.push_back(absl::StrFormat("s3://bucket/many/%04d", i));
    ASSERT_OK(s3::Put(client_, urls.back(), std::string(i % 3, 'x')));
  }
  EXPECT_EQ(MatchObjects("s3://bucket/many/*").value().size(), urls.size());
  EXPECT_EQ(StatObjects(urls).value().back().size, 1009 % 3);
  EXPECT_THAT(ReadObject(urls.front()), IsOkAndHolds(""));

  const std::string bytes = Noise((2 * s3::kPartBytes) + 12'345);
  WriteFile(folder_ / "big", bytes);
  const auto file = MakePosixFileSystem()->OpenForReading(folder_ / "big").value();
  ASSERT_OK(s3::Upload(client_, "s3://bucket/big", *file));
  const auto reader = ObjectReader::Open(MatchObjects("s3://bucket/bi?").value().at(0)).value();
  EXPECT_TRUE(ReadBytes(*reader, 0, bytes.size()).value() == bytes);
  EXPECT_TRUE(ReadObject(Presign("/bucket/big")).value() == bytes);
  WriteFile(folder_ / "big", Noise(bytes.size(), 1));
  ASSERT_OK(s3::Upload(client_, "s3://bucket/big",
                       *MakePosixFileSystem()->OpenForReading(folder_ / "big").value()));
  EXPECT_THAT(ReadBytes(*reader, 5, 5), FailsWith(kFailedPrecondition, "has changed"));

  const auto count_uploads = [&] {
    const ObjectRequest list{.url = "s3://bucket", .query = {{"prefix", "big"}, {"uploads", ""}}};
    return XmlElements(client_.Send(list).value().body, "Upload").size();
  };
  ASSERT_OK(client_.Send({.method = "POST", .url = "s3://bucket/big", .query = {{"uploads", ""}}}));
  EXPECT_EQ(count_uploads(), 1);
  EXPECT_OK(s3::AbortUploads(client_, "s3://bucket/big"));
  EXPECT_EQ(count_uploads(), 0);
}

TEST_F(RealS3MpiTest, KeysTokensRegionsAndCertificatesAreChecked) {
  ASSERT_OK(s3::Put(client_, "s3://bucket/a", "text"));
  const auto read_with = [](const ScopedVariables::Values& values) {
    const ScopedVariables changed(values);
    return ReadObject("s3://bucket/a");
  };
  EXPECT_THAT(read_with({{"AWS_SECRET_ACCESS_KEY", "wrong"}}),
              FailsWith(kPermissionDenied, "SignatureDoesNotMatch"));
  EXPECT_THAT(read_with({{"AWS_CA_BUNDLE", std::nullopt}}),
              FailsWith(kFailedPrecondition, "certificate"));
  EXPECT_THAT(read_with({{"AWS_REGION", "us-west-2"}}), IsOkAndHolds("text"));
  const absl::Status forged = ReadObject(Presign("/bucket/a") + "0").status();
  EXPECT_THAT(forged, FailsWith(kPermissionDenied, "/bucket/a: "));
  EXPECT_THAT(forged.ToString(), Not(HasSubstr(kUser)));

  const std::string session =
      RunProcess({"curl", "-sS", "--noproxy", "*", "--cacert", server_->ca_file(), "--aws-sigv4",
                  "aws:amz:eu-west-1:sts", "--user", absl::StrCat(kUser, ":", kPassword), "--data",
                  "Action=AssumeRole&Version=2011-06-15", "https://" + server_->host() + "/"})
          .out;
  ScopedVariables::Values keys = {{"AWS_ACCESS_KEY_ID", XmlText(session, "AccessKeyId")},
                                  {"AWS_SECRET_ACCESS_KEY", XmlText(session, "SecretAccessKey")}};
  EXPECT_EQ(read_with(keys).status().code(), kPermissionDenied);
  keys["AWS_SESSION_TOKEN"] = XmlText(session, "SessionToken");
  EXPECT_THAT(read_with(keys), IsOkAndHolds("text")) << session;
}

TEST_F(RealS3MpiTest, AJobWhoseMachineIsGoneEndsWithTheBitsOfAnUnbrokenRun) {
  const std::string flags = "-n 2 --mirror s3://bucket/runs/a";
  ASSERT_THAT(RunProcess(Launch(flags, "save_every=2 fault=term step=15")), ExitsWith(75, ""));
  const int64_t last = Status().step;
  std::filesystem::remove_all(run_dir());
  EXPECT_THAT(RunProcess(Launch(flags, "save_every=2")),
              ExitsWith(0, absl::StrCat("Fetching s3://bucket/runs/a/checkpoints/step-", last)));
  ExpectTheBitsOfAnUndisturbedRun();
  EXPECT_THAT(RunProcess(Convoy("diff s3://bucket/runs/a " + run_dir())), ExitsWith(0, ""));
  EXPECT_EQ(MatchObjects("s3://bucket/runs/a/checkpoints/*/*").value().size(), 5 * 3);
}

}  // namespace
}  // namespace convoy::test
