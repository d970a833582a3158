// Telling URLs from paths, and hiding their secrets.
#include "convoy/remote/url.h"

#include <array>
#include <string>

#include "gtest/gtest.h"

namespace convoy::test {
namespace {

TEST(UrlTest, AUrlBeginsWithAScheme) {
  for (const char* url : {"s3://b/k", "https://host", "HTTP://host/x", "gs://b"}) {
    EXPECT_TRUE(IsUrl(url)) << url;
  }
  for (const char* path : {"", "data/x.tar", "./s3://b", "://x", "s3:/b", "/a/https://b"}) {
    EXPECT_FALSE(IsUrl(path)) << path;
  }
}

TEST(UrlTest, TheUserThePasswordAndTheQueryAreHidden) {
  EXPECT_EQ(WithoutSecrets("https://me:pw@host:8/a@b?Signature=x#y"), "https://host:8/a@b");
  EXPECT_EQ(WithoutSecrets("--from=HTTPS://host?sig=a b"), "--from=HTTPS://host");
  EXPECT_EQ(WithoutSecrets("https://token@[::1]:8/a"), "https://[::1]:8/a");
  EXPECT_EQ(WithoutSecrets("http://a:p@ss@one/x::http://b:q@two/y"), "http://one/x::http://two/y");
  EXPECT_EQ(WithoutSecrets("s3://KEY:se/cr+et@bucket/key"), "s3://bucket/key");
  EXPECT_EQ(WithoutSecrets("https://me:p?w@host/x"), "https://host/x");
}

TEST(UrlTest, OtherTextStaysAsItIs) {
  for (const char* text : {"what?@:", "s3://bucket/a@b/train-?.tar#1", "http://host:80/a@b"}) {
    EXPECT_EQ(WithoutSecrets(text), text);
  }
}

TEST(UrlTest, ArgumentsAreOverwrittenInPlace) {
  std::string plain = "--steps=5";
  std::string secret = "https://h/x?sig=1";
  std::array<char*, 2> arguments = {plain.data(), secret.data()};
  EraseSecrets(2, arguments.data());
  EXPECT_EQ(plain, "--steps=5");
  EXPECT_EQ(secret, "https://h/x      ");
}

}  // namespace
}  // namespace convoy::test
