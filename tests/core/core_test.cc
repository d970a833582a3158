#include <array>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/cord.h"
#include "convoy/core/tensor.h"
#include "core/internal/cancellation.h"
#include "core/internal/crc32c.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/failure.pb.h"
#include "core/internal/file_system.h"
#include "core/internal/finite.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

static_assert(!std::is_constructible_v<TensorView, std::vector<float>>, "It would dangle.");
static_assert(std::is_constructible_v<TensorView, std::vector<float>&>);
static_assert(std::is_constructible_v<TensorView, std::span<float>>);
static_assert(std::is_constructible_v<ConstTensorView, std::vector<float>>);

using enum absl::StatusCode;

TEST(ErrorsTest, OnlyTheExplicitEndOfInputCountsAsOne) {
  EXPECT_TRUE(IsEndOfInput(EndOfInput()));
  EXPECT_TRUE(IsEndOfInput(CatchExceptions([] { absl::StatusOr<int>(EndOfInput()).value(); })));
  EXPECT_FALSE(IsEndOfInput(absl::OutOfRangeError("End of input")));
  const absl::Status bug = CatchExceptions([] { throw std::out_of_range("index 9"); });
  EXPECT_THAT(bug, FailsWith(kUnknown, "index 9"));
  EXPECT_EQ(ExitCode(bug), 1);
}

absl::Status OnAnotherRank(const absl::Status& status) {
  wire::Failure sent;
  Failure::From(status).ToWire(sent);
  wire::Failure received;
  EXPECT_TRUE(received.ParseFromString(sent.SerializeAsString()));
  return Failure::FromWire(received).ToStatus();
}

TEST(FailureTest, AnErrorIsLocatedOnceAndKeepsItsFieldsBetweenRanks) {
  absl::Status error = absl::AbortedError("boom \xff");
  error.SetPayload("mine", absl::Cord("7"));
  const absl::Status located =
      Locate(AsEcho(error), {.rank = 1, .host = "b", .step = 7, .place = "op 'x'"});
  const absl::Status elsewhere = Locate(OnAnotherRank(located), {.host = "a"});
  EXPECT_EQ(elsewhere.message(), "rank 1 on b, step 7, op 'x': boom \xff");
  EXPECT_EQ(Failure::From(elsewhere), (Failure{.scope = Failure::Scope::kRank,
                                               .code = kAborted,
                                               .rank = 1,
                                               .host = "b",
                                               .step = 7,
                                               .place = "op 'x'",
                                               .cause = "boom \xff",
                                               .is_echo = true,
                                               .payloads = {{"mine", "7"}}}));
  EXPECT_TRUE(IsEndOfInput(OnAnotherRank(EndOfInput())));
  EXPECT_TRUE(IsPreempted(OnAnotherRank(Preempted())));
}

TEST(FailureTest, NoWordsGiveAUsersErrorTheFieldsOfOneOfConvoys) {
  for (const absl::Status& ours :
       {Locate(absl::InternalError("x"), {.rank = 3, .host = "b"}),
        AsEcho(absl::InternalError("MPI failed in a collective: x")), EndOfInput(), Preempted()}) {
    const std::string words(ours.message());
    const absl::Status theirs(ours.code(), words);
    EXPECT_EQ(Failure::From(OnAnotherRank(theirs)), (Failure{.code = ours.code(), .cause = words}));
    EXPECT_EQ(ExitCode(theirs), 1);
  }
}

TEST(FailureTest, APrintedStatusShowsNoMarker) {
  EXPECT_EQ(Locate(absl::InternalError("x"), {.rank = 3, .host = "b"}).ToString(),
            "INTERNAL: rank 3 on b: x");
  EXPECT_EQ(EndOfInput().ToString(), "OUT_OF_RANGE: End of input");
}

TEST(CancellationTest, KeepsTheFirstReasonAndTellsCurrentSubscribers) {
  Cancellation cancellation;
  std::vector<std::string> told;
  const auto kept = cancellation.OnCancel([&](const auto&) { told.emplace_back("kept"); });
  cancellation.OnCancel([&](const auto&) { told.emplace_back("dropped"); }).reset();
  EXPECT_FALSE(cancellation.WaitFor(absl::ZeroDuration()));

  std::thread canceller([&] { EXPECT_TRUE(cancellation.Cancel(absl::InternalError("first"))); });
  EXPECT_TRUE(cancellation.WaitFor(absl::InfiniteDuration()));
  canceller.join();
  EXPECT_FALSE(cancellation.Cancel(absl::InternalError("second")));
  const auto late = cancellation.OnCancel([&](const auto&) { told.emplace_back("late"); });

  EXPECT_THAT(cancellation.reason(), FailsWith(kInternal, "first"));
  EXPECT_THAT(told, ::testing::ElementsAre("kept", "late"));
}

TEST(TensorTest, ViewsTakeTheirSpecFromWhatTheyWrap) {
  std::vector<int16_t> numbers(3);
  const double number = 0;
  EXPECT_EQ(TensorView(numbers).spec().ToString(), "I16[3]");
  EXPECT_EQ(ConstTensorView(number).spec().ToString(), "F64[]");
  EXPECT_EQ((TensorSpec{DType::kF4, {2, 3}}).bytes(), 3U);
  EXPECT_EQ(ParseDType("F8_E4M3FNUZ"), DType::kF8E4M3Fnuz);
  EXPECT_EQ(ParseDType("f32"), std::nullopt);
}

TEST(FiniteTest, FindsANonFiniteValueAtAnyPosition) {
  std::vector<float> values(100, std::numeric_limits<float>::max());
  EXPECT_TRUE(AllFinite(DType::kF32, TensorView(values).bytes()));
  for (float& value : values) {
    value = -std::numeric_limits<float>::infinity();
    EXPECT_FALSE(AllFinite(DType::kF32, TensorView(values).bytes()));
    value = 1;
  }
  std::array<uint16_t, 1> bits = {0x7e00};  // A NaN as F16, a large number as BF16.
  EXPECT_FALSE(AllFinite(DType::kF16, TensorView(bits).bytes()));
  EXPECT_TRUE(AllFinite(DType::kBF16, TensorView(bits).bytes()));
}

TEST(Crc32cTest, MatchesTheStandardCheckValueWholeAndInPieces) {
  const std::string digits = "123456789";
  const auto bytes = std::as_bytes(std::span(digits));
  EXPECT_EQ(Crc32c(bytes), 0xe3069283U);
  EXPECT_EQ(Crc32c(bytes.subspan(4), Crc32c(bytes.first(4))), 0xe3069283U);
}

TEST(FileSystemTest, ErrorsNameThePath) {
  const TempDirectory directory;
  const auto files = MakePosixFileSystem();
  EXPECT_THAT(files->OpenForReading(directory / "gone").status(), FailsWith(kNotFound, "/gone"));

  WriteFile(directory / "short", "abc");
  std::array<std::byte, 4> out{};
  EXPECT_THAT(files->OpenForReading(directory / "short").value()->ReadAt(0, out),
              FailsWith(kDataLoss, "short is cut off at byte 3"));
  EXPECT_THAT(files->Create("/dev/full").value()->Append(out),
              FailsWith(kResourceExhausted, "/dev/full"));
}

}  // namespace
}  // namespace convoy::test
