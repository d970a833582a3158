// Files that appear whole or not at all, with writers that are real processes and get killed.
#include "core/draft.h"

#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <string>
#include <vector>

#include "core/internal/files.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

class DraftTest : public ::testing::TestWithParam<Draft::Naming> {
 protected:
  std::unique_ptr<Draft> Begin(const char* name, const std::string& text) const {
    auto draft = Draft::Create(folder_ / name, GetParam()).value();
    EXPECT_EQ(write(draft->fd(), text.data(), text.size()), std::ssize(text));
    return draft;
  }
  std::vector<std::string> Names() const { return files_->List(folder_.path()).value(); }

  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
  TempDirectory folder_;
};

TEST_P(DraftTest, TheOldFileStaysUntilTheNewOneIsPublished) {
  WriteFile(folder_ / "a", "old");
  Begin("a", "dropped");
  EXPECT_THAT(Names(), ElementsAre("a"));
  const auto draft = Begin("a", "new");
  EXPECT_EQ(ReadFile(folder_ / "a"), "old");
  EXPECT_OK(draft->Publish());
  EXPECT_EQ(ReadFile(folder_ / "a"), "new");
  EXPECT_THAT(Names(), ElementsAre("a"));
}

TEST_P(DraftTest, ADraftThatCannotBePublishedLeavesNothing) {
  std::filesystem::create_directory(folder_ / "a");
  EXPECT_THAT(Begin("a", "new")->Publish(),
              FailsWith(absl::StatusCode::kFailedPrecondition, "Is a directory"));
  EXPECT_THAT(Names(), ElementsAre("a"));
}

TEST_P(DraftTest, NothingOfAKilledWriterOutlastsTheNextWriter) {
  const pid_t writer = fork();
  if (writer == 0) {
    const auto draft = Begin("a", "half");
    kill(getpid(), SIGKILL);
  }
  int wait_status = 0;
  ASSERT_EQ(waitpid(writer, &wait_status, 0), writer);
  ASSERT_EQ(WTERMSIG(wait_status), SIGKILL);
  if (GetParam() == Draft::Naming::kHidden) {
    EXPECT_THAT(Names(), SizeIs(1));
  }
  EXPECT_OK(ReplaceFile(*files_, folder_ / "b", "whole"));
  EXPECT_THAT(Names(), ElementsAre("b"));
}

TEST_P(DraftTest, TheNextWriterSparesALiveOne) {
  const auto live = Begin("a", "slow");
  EXPECT_OK(ReplaceFile(*files_, folder_ / "a", "quick"));
  EXPECT_OK(live->Publish());
  EXPECT_EQ(ReadFile(folder_ / "a"), "slow");
}

TEST_P(DraftTest, ADraftFromAnotherHostIsRemovedOnlyAfterADay) {
  for (const char* name : {".convoy-1@far.partial", ".convoy-2@far.partial", "mine.partial"}) {
    WriteFile(folder_ / name, "half");
  }
  const auto long_ago = std::filesystem::file_time_type::clock::now() - std::chrono::hours(25);
  std::filesystem::last_write_time(folder_ / ".convoy-2@far.partial", long_ago);
  std::filesystem::last_write_time(folder_ / "mine.partial", long_ago);
  EXPECT_OK(Begin("a", "new")->Publish());
  EXPECT_THAT(Names(), ElementsAre(".convoy-1@far.partial", "a", "mine.partial"));
}

INSTANTIATE_TEST_SUITE_P(Namings, DraftTest,
                         ::testing::Values(Draft::Naming::kUnnamedIfPossible,
                                           Draft::Naming::kHidden),
                         [](const auto& instance) {
                           return instance.param == Draft::Naming::kHidden ? "Hidden" : "Unnamed";
                         });

}  // namespace
}  // namespace convoy::test
