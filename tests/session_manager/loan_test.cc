// Tensors in host memory that are lent to a save.
#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <vector>

#include "state/loan/host_loan.h"
#include "tests/session_manager/saver_test.h"

namespace convoy::test {
namespace {

// No saving thread runs here, so nothing is copied until the test asks for it.
class HostLoanTest : public ::testing::Test {
 protected:
  HostLoanTest() { std::iota(tensor_.begin(), tensor_.end(), 1); }

  std::shared_ptr<HostLoan> Lend(bool has_checksum, bool is_watched) {
    original_ = tensor_;
    copy_.assign(tensor_.size(), 0);
    return HostLoan::Begin({{.bytes = std::as_bytes(std::span(tensor_)),
                             .copy = std::as_writable_bytes(std::span(copy_)).data(),
                             .has_checksum = has_checksum,
                             .is_watched = is_watched}},
                           failure_);
  }

  // The store is volatile so that it comes before the test looks at the copy.
  void WriteAt(size_t index) { *static_cast<volatile int*>(&tensor_[index]) = -1; }

  std::vector<int> tensor_ = std::vector<int>(1'200'003);  // It has several pieces.
  std::vector<int> original_;
  std::vector<int> copy_;
  std::shared_ptr<Cancellation> failure_ = std::make_shared<Cancellation>();
};

TEST_F(HostLoanTest, AnUpdateThatComesFirstMakesTheCopyItself) {
  const auto loan = Lend(/*has_checksum=*/false, /*is_watched=*/false);
  EXPECT_EQ(std::ranges::count(copy_, 0), std::ssize(copy_));
  loan->Await();
  EXPECT_TRUE(copy_ == original_);
}

TEST_F(HostLoanTest, ThreadsThatShareTheWorkComputeTheChecksumOfOne) {
  const auto loan = Lend(/*has_checksum=*/true, /*is_watched=*/true);
  std::thread update([&] { loan->Await(); });
  loan->Help();
  EXPECT_FALSE(loan->has_ended()) << "The ranks have yet to compare their checksums.";
  EXPECT_EQ(loan->checksum(0), PiecewiseChecksum(std::as_bytes(std::span(original_))));
  loan->End();
  update.join();
  EXPECT_TRUE(copy_ == original_);
  WriteAt(tensor_.size() / 2);
  EXPECT_NE(loan->checksum(0), PiecewiseChecksum(std::as_bytes(std::span(tensor_))));
}

TEST_F(HostLoanTest, AFailureOfTheJobEndsTheWaitForTheOtherRanks) {
  const auto loan = Lend(/*has_checksum=*/true, /*is_watched=*/false);
  std::thread update([&] { loan->Await(); });
  failure_->Cancel(absl::UnknownError("boom"));
  update.join();
  EXPECT_TRUE(copy_ == original_);
  EXPECT_FALSE(loan->CopyAfterAll(0, std::as_writable_bytes(std::span(copy_)).data()));
}

TEST_F(HostLoanTest, AWriteThroughARawPointerComesAfterTheCopy) {
  for (const size_t index : {size_t{0}, size_t{20'000}, tensor_.size() / 2, tensor_.size() - 1}) {
    const auto loan = Lend(/*has_checksum=*/false, /*is_watched=*/true);
    ASSERT_TRUE(loan->is_safe());
    WriteAt(index);
    loan->End();
    EXPECT_TRUE(copy_ == original_) << index;
    EXPECT_EQ(tensor_[index], -1);
  }
}

TEST_F(HostLoanTest, AFaultElsewhereStillEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto crash = [&] {
    Lend(/*has_checksum=*/false, /*is_watched=*/true)->End();
    const auto loan = Lend(/*has_checksum=*/false, /*is_watched=*/true);
    void* const page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *static_cast<volatile char*>(page) = 1;
  };
  EXPECT_DEATH(crash(), "");
}

TEST_P(SaverTest, LentTensorsAreSavedAsTheyWereEvenIfTheRanksCopiesDiffer) {
  Run(3, [&](Rank& rank) {
    std::vector<float> same(100'000);
    std::vector<float> own(100'000);
    rank.scaffold.AddVariable("same", same, {.lend = true});
    rank.scaffold.AddVariable("own", own, {.lend = true});
    const auto go_to = [&](int step) {
      ASSERT_OK(rank.job.AwaitLentTensors());
      std::ranges::fill(same, step);
      std::ranges::fill(own, step + rank.job.rank());
    };
    for (int step = 1; step <= 2; ++step) {
      go_to(step);
      ASSERT_OK(rank.saver.Save(step));
      go_to(-1);
      EXPECT_THAT(rank.saver.Restore(), IsOkAndHolds(step));
      EXPECT_THAT(same, ::testing::Each(step));
      EXPECT_THAT(own, ::testing::Each(step + rank.job.rank()));
    }
  });
}

}  // namespace
}  // namespace convoy::test
