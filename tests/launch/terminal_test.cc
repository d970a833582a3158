// Control characters in files and in what programs say do not reach the terminal through convoy.
#include "nlohmann/json.hpp"
#include "tests/launch/launch_test.h"

namespace convoy::test {
namespace {

using ::testing::HasSubstr;

// An escape sequence, a bell, a C1 control and a right-to-left override, among ordinary letters.
std::string Hostile() { return nlohmann::json::parse(R"("ä\u001b[2J\u0007\u009b\u202e.")"); }
constexpr const char* kHostileAsShown = R"(ä\x1b[2J\x07\u009b\u202e.)";

void ExpectEscaped(const std::string& shown) {
  EXPECT_THAT(shown, HasSubstr(kHostileAsShown));
  EXPECT_EQ(shown.find_first_of("\x1b\x07\x9b\xae"), std::string::npos) << shown;
}

class TerminalTest : public LaunchTest {
 protected:
  std::string WriteTensor(const std::string& file, const std::string& name,
                          const char* dtype) const {
    const std::string header =
        nlohmann::json{{name, {{"dtype", dtype}, {"shape", {1}}, {"data_offsets", {0, 4}}}}}.dump();
    const uint64_t size = header.size();
    WriteFile(folder_ / file,
              std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header + "1234");
    return folder_ / file;
  }

  static std::string Shown(const Command& arguments) {
    const ProcessResult result = RunProcess(Command{CONVOY_PROGRAM} + arguments);
    return result.out + result.err;
  }
};

TEST_F(TerminalTest, TheToolsEscapeNamesDtypesPathsAndArguments) {
  const std::string named = WriteTensor("named", Hostile(), "F32");
  const std::string typed = WriteTensor("typed", "w", Hostile().c_str());
  const std::string placed = WriteTensor(Hostile(), "w", "F32");
  for (const Command& command : std::vector<Command>{{"inspect", named},
                                                     {"inspect", typed},
                                                     {"inspect", placed},
                                                     {"verify", typed},
                                                     {"verify", placed},
                                                     {"diff", named, placed},
                                                     {"export", placed, folder_ / "out"},
                                                     {"status", placed + "/none"},
                                                     {Hostile()}}) {
    SCOPED_TRACE(::testing::PrintToString(command));
    ExpectEscaped(Shown(command));
  }
}

TEST_F(TerminalTest, JsonIsEscapedAndKeepsItsValues) {
  const std::string name = Hostile() + "\x7f";
  const std::string shown = Shown({"inspect", "--json", WriteTensor("named", name, "F32")});
  EXPECT_THAT(shown, HasSubstr(R"(\u009b\u202e.\u007f)"));
  EXPECT_TRUE(nlohmann::json::parse(shown).at("tensors").contains(name));
}

using TerminalMpiTest = TerminalTest;

TEST_F(TerminalMpiTest, AVerdictThatQuotesAProgramIsEscapedInTheLogAndTheStatus) {
  const Command program = {"sh", "-c", R"([ $OMPI_COMM_WORLD_RANK = 1 ] || exec sleep 1000
      printf '%s\n' "$0" >&2; exit 3)",
                           Hostile()};
  ExpectEscaped(RunProcess(Launch("-n 2 --max-restarts 0", program)).err);
  ExpectEscaped(ReadFile(run_dir() + "/logs/convoy.log"));
  ExpectEscaped(Shown({"status", run_dir()}));
  EXPECT_THAT(FirstFailure().ToString(), HasSubstr(Hostile()));
}

}  // namespace
}  // namespace convoy::test
