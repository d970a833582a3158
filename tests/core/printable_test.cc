#include "core/internal/printable.h"

#include <cstdlib>
#include <random>
#include <string>

#include "core/internal/stderr_logger.h"
#include "gmock/gmock.h"

namespace convoy::test {
namespace {

TEST(PrintableTest, OrdinaryTextStays) {
  for (const char* text :
       {"", R"(C:\runs\"a" 'b' ~)", "größe 損失 אבג 😀", "\xc2\xa0\xef\xbf\xbd"}) {
    EXPECT_EQ(Printable(text), text);
  }
}

TEST(PrintableTest, ControlsBecomeEscapes) {
  EXPECT_EQ(Printable({"\0\a\b\r\x1b[2J\x1f", 9}), R"(\x00\x07\x08\x0d\x1b[2J\x1f)");
  EXPECT_EQ(Printable("\x7f\xc2\x80\xc2\x9b\xc2\x9f"), R"(\u007f\u0080\u009b\u009f)");
  EXPECT_EQ(Printable("\xe2\x80\xa8\xe2\x80\xaeup\xe2\x80\xac\xe2\x81\xa6\xe2\x81\xa9"),
            R"(\u2028\u202eup\u202c\u2066\u2069)");
  EXPECT_EQ(Printable("a\tb\n"), R"(a\x09b\x0a)");
  EXPECT_EQ(PrintableLines("a\tb\r\n"), "a\tb\\x0d\n");
}

TEST(PrintableTest, InvalidUtf8BecomesEscapesAndWhatFollowsStays) {
  EXPECT_EQ(Printable("\x9b\xffä"), R"(\x9b\xffä)");
  EXPECT_EQ(Printable("\xc0\x9b\xe0\x80\x9b"), R"(\xc0\x9b\xe0\x80\x9b)");  // Overlong.
  EXPECT_EQ(Printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");                  // A surrogate.
  EXPECT_EQ(Printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");          // Beyond Unicode.
  EXPECT_EQ(Printable("\xe2x\xe2\x82"), R"(\xe2x\xe2\x82)");                // Cut short.
}

TEST(PrintableTest, ASecondCallChangesNothing) {
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    std::string bytes(random() % 16, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    EXPECT_EQ(Printable(Printable(bytes)), Printable(bytes));
  }
}

TEST(PrintableTest, TheLoggerEscapesMessagesAndCutsALiveLineBetweenCharacters) {
  const char* term = std::getenv("TERM");
  const std::string usual_term = term != nullptr ? term : "";
  setenv("TERM", "xterm", 1);
  setenv(kColumnsVariable, "9", 1);
  ::testing::internal::CaptureStderr();
  MakeStderrLogger(1)->Warning("loss\x1b[2J\nis 1");
  MakeStderrLogger(0)->ShowLiveLine("\räää");
  MakeStderrLogger(0)->ShowLiveLine("\r äää");
  const std::string shown = ::testing::internal::GetCapturedStderr();
  unsetenv(kColumnsVariable);
  setenv("TERM", usual_term.c_str(), 1);
  EXPECT_THAT(shown, ::testing::EndsWith("warning: loss\\x1b[2J\nis 1\n"
                                         "\x1b[2K\\x0dää\x1b[A\n"
                                         "\x1b[2K\\x0d ä\x1b[A\n"));
}

}  // namespace
}  // namespace convoy::test
