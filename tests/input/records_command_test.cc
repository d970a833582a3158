#include <filesystem>
#include <sstream>
#include <string>

#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/support/process.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::HasSubstr;

std::string Fixture(const std::string& name) { return fs::path(CONVOY_FIXTURES) / name; }

json LinesOf(const std::string& text) {
  json lines = json::array();
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(json::parse(line));
  return lines;
}

TEST(RecordsCommandTest, PrintsWhatTensorFlowReads) {
  int files = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(CONVOY_FIXTURES)) {
    const std::string file = entry.path();
    if (!fs::exists(file + ".expected.json")) continue;
    SCOPED_TRACE(file);
    ++files;
    const json expected = json::parse(ReadFile(file + ".expected.json"));
    Command command = {CONVOY_COMMAND, "records", file};
    if (entry.path().stem() == "sequence_example") command.emplace_back("--sequence");
    const ProcessResult result = RunProcess(command);
    // As text, since -0.0 equals 0.0.
    EXPECT_EQ(LinesOf(result.out).dump(), expected["records"].dump());
    EXPECT_EQ(result.exit_code, expected["error"].is_null() ? 0 : 2) << result;
    if (expected["error"].is_null()) continue;
    EXPECT_THAT(result.err,
                HasSubstr(file + " is " + expected["error"].get<std::string>() + " at offset "));
  }
  EXPECT_EQ(files, 20);
}

TEST(RecordsCommandTest, SkipsDamageOnRequest) {
  const ProcessResult result = RunProcess(
      {CONVOY_COMMAND, "records", Fixture("flipped_length_bit.tfrecord"), "--skip-damaged"});
  EXPECT_EQ(result.exit_code, 0) << result;
  const json before = json::parse(ReadFile(Fixture("flipped_length_bit.tfrecord.expected.json")));
  EXPECT_GT(LinesOf(result.out).size(), before["records"].size());
  EXPECT_EQ(result.err, "Skipped 1 damaged record.\n");
}

TEST(RecordsCommandTest, ReadsAPipe) {
  const std::string file = Fixture("gzip.tfrecord.gz");
  const ProcessResult result =
      RunProcess({"sh", "-c", R"(cat "$1" | "$0" records /dev/stdin)", CONVOY_COMMAND, file});
  EXPECT_EQ(LinesOf(result.out), json::parse(ReadFile(file + ".expected.json"))["records"]);
}

TEST(RecordsCommandTest, RefusesWhatIsNoRecordFile) {
  for (const auto& [name, text] :
       {std::pair("README.md", "does not begin as a TFRecord file does. Check that it is one"),
        std::pair("missing", "No such file"), std::pair(".", "Is a directory"),
        std::pair("../safetensors/crafted_lfs_pointer.safetensors", "git lfs pull")}) {
    const ProcessResult result = RunProcess({CONVOY_COMMAND, "records", Fixture(name)});
    EXPECT_EQ(result.exit_code, 2) << result;
    EXPECT_THAT(result.err, HasSubstr(text));
  }
}

}  // namespace
}  // namespace convoy::test
