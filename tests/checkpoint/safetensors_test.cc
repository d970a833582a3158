#include "checkpoint/internal/safetensors.h"

#include <cstring>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;

class SafetensorsTest : public ::testing::Test {
 protected:
  // The data is a hole in the file, so that it may be of any size.
  absl::StatusOr<SafetensorsHeader> Read(const std::string& start, uint64_t data_bytes) {
    WriteFile(directory_ / "file", start);
    std::filesystem::resize_file(directory_ / "file", start.size() + data_bytes);
    CONVOY_ASSIGN_OR_RETURN(auto file, MakePosixFileSystem()->OpenForReading(directory_ / "file"));
    return ReadSafetensorsHeader(*file, "the-file");
  }

  absl::StatusOr<SafetensorsHeader> ReadJson(const std::string& json, uint64_t data_bytes) {
    std::string start(8, '\0');
    const uint64_t length = json.size();
    std::memcpy(start.data(), &length, sizeof(length));
    return Read(start + json, data_bytes);
  }

  TempDirectory directory_;
};

TEST_F(SafetensorsTest, ReadsBackWhatItEncodesBeyondFourGibibytes) {
  constexpr int64_t kHuge = int64_t{5} << 30;
  std::vector<SafetensorsEntry> entries = {{"z \"\\\né{", {DType::kF64, {}}},
                                           {"huge", {DType::kF32, {kHuge / 8, 2}}},
                                           {"empty", {DType::kI16, {3, 0}}},
                                           {"", {DType::kF4, {6}}}};
  const std::map<std::string, std::string> metadata = {{"format", "pt"}, {"shape", "{"}};
  const std::string start = EncodeSafetensorsHeader(entries, metadata, 4096).value();
  EXPECT_EQ(start.size(), 4096);
  EXPECT_EQ(entries.back().offset, 4096 + 8 + kHuge);

  const SafetensorsHeader header = Read(start, 8 + kHuge + 3).value();
  EXPECT_EQ(header.metadata, metadata);
  ASSERT_EQ(header.entries.size(), entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    EXPECT_EQ(header.entries[i].name, entries[i].name);
    EXPECT_EQ(header.entries[i].spec, entries[i].spec);
    EXPECT_EQ(header.entries[i].offset, entries[i].offset);
  }
}

TEST_F(SafetensorsTest, HoldsAHundredThousandTensors) {
  std::vector<SafetensorsEntry> entries(100'000);
  for (size_t i = 0; i < entries.size(); ++i) entries[i].name = absl::StrCat("layer", i);
  const auto header = Read(EncodeSafetensorsHeader(entries).value(), 400'000);
  ASSERT_OK(header);
  EXPECT_EQ(header->entries.size(), 100'000);
  EXPECT_EQ(header->entries.back().name, "layer99999");
}

TEST_F(SafetensorsTest, RefusesToEncodeWhatTheFormatCannotHold) {
  const auto encode = [](std::vector<SafetensorsEntry> entries) {
    return EncodeSafetensorsHeader(entries);
  };
  EXPECT_THAT(encode({{"__metadata__"}}), FailsWith(kInvalidArgument, "reserved"));
  EXPECT_THAT(encode({{"a"}, {"a"}}), FailsWith(kInvalidArgument, "twice"));
  EXPECT_THAT(encode({{"\xff"}}), FailsWith(kInvalidArgument, "UTF-8"));
  EXPECT_THAT(encode({{"a", {DType::kF4, {3}}}}), FailsWith(kInvalidArgument, "shape"));
}

TEST_F(SafetensorsTest, IgnoresUnknownKeysAndNullMetadata) {
  const auto header = ReadJson(R"( {"__metadata__": null, "a": {"x": {"shape": [[-1.5, "b"]]},
      "data_offsets": [0, 4], "y": [7], "shape": [2], "dtype": "F16"}})",
                               4);
  ASSERT_OK(header);
  EXPECT_EQ(header->entries.at(0).spec.ToString(), "F16[2]");
}

TEST_F(SafetensorsTest, SaysWhatIsWrongWithAHeader) {
  const auto entry = [](const char* dtype, const char* shape, const char* range) {
    return absl::StrCat(R"({"a":{"dtype":)", dtype, R"(,"shape":)", shape, R"(,"data_offsets":)",
                        range, "}}");
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[]", "header is not a JSON object"},
      {"{", "not valid JSON"},
      {"{\"\xff\":{}}", "not valid JSON"},
      {std::string("{}\0", 3), "NUL"},
      {"{}", "4 bytes after its tensors"},
      {R"({"a":1})", "'a' is not a JSON object"},
      {R"({"a":{}})", "needs a dtype"},
      {R"({"__metadata__":{"k":1}})", "invalid 'k'"},
      {R"({"__metadata__":{},"__metadata__":{}})", "listed twice"},
      {entry(R"("F33")", "[]", "[0,4]"), "unknown dtype 'F33'"},
      {entry("1", "[]", "[0,4]"), "invalid 'dtype'"},
      {entry(R"("U8")", "[-4]", "[0,4]"), "invalid 'shape'"},
      {entry(R"("U8")", "[[4]]", "[0,4]"), "invalid 'shape'"},
      {entry(R"("U8")", "[4]", "[0,4.0]"), "invalid 'data_offsets'"},
      {entry(R"("U8")", "[5]", "[0,4]"), "does not fit"},
      {entry(R"("U8")", "[4611686018427387905,4]", "[0,4]"), "does not fit"},
      {entry(R"("U8")", "[3]", "[1,4]"), "leaves a gap"},
      {entry(R"("U8")", "[5]", "[0,5]"), "cut off"},
  };
  for (const auto& [json, problem] : cases) {
    EXPECT_THAT(ReadJson(json, 4), FailsWith(kDataLoss, problem)) << json;
  }
  EXPECT_THAT(Read("short", 0), FailsWith(kDataLoss, "the-file is not a valid safetensors file"));
}

}  // namespace
}  // namespace convoy::test
