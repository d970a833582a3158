// What a rank of a job too large to start here would send.
#include <memory>
#include <vector>

#include "collectives/group.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace convoy {
namespace {

using Kind = Signature::Kind;
using Pattern = Round::Pattern;
using ::testing::ElementsAre;

// Every other rank sends what this one does.
class EchoingFabric final : public Fabric {
 public:
  explicit EchoingFabric(std::vector<Pattern>& patterns) : patterns_(patterns) {}

  int rank() const override { return 0; }
  int size() const override { return 1024; }
  size_t capacity() const override { return memory_.size(); }
  size_t cheap_message_bytes() const override { return 256; }
  bool combines() const override { return true; }

  std::byte* outbox() override { return memory_.data(); }
  std::byte* outbox_for(int /*to*/, size_t /*message_bytes*/) override { return outbox(); }
  void Post(const Round& round) override { patterns_.push_back(round.pattern); }
  absl::StatusOr<bool> Arrived() override { return true; }
  const std::byte* inbox(int /*from*/) const override { return memory_.data(); }

 private:
  std::vector<Pattern>& patterns_;
  std::vector<std::byte> memory_ = std::vector<std::byte>(1 << 20);
};

std::vector<Pattern> RoundsToAgreeOn(Kind kind, size_t bytes) {
  std::vector<Pattern> patterns;
  Group group(std::make_unique<EchoingFabric>(patterns));
  std::vector<std::byte> data(bytes);
  Collective collective;
  collective.Reset(kind);
  collective.AddTensor({DType::kU8, data});
  const Members members = Members::OfWholeJob(group.rank(), group.size());
  Task agreement = group.Agree(collective, members);
  EXPECT_TRUE(agreement.Poll());
  agreement.RethrowIfFailed();
  return patterns;
}

TEST(LargeGroupTest, AgreesInOneTreeWithoutAMessageToEveryRank) {
  EXPECT_THAT(RoundsToAgreeOn(Kind::kBarrier, 0), ElementsAre(Pattern::kBitwiseOr));
  EXPECT_THAT(RoundsToAgreeOn(Kind::kBitwiseOr, 16), ElementsAre(Pattern::kBitwiseOr));
  EXPECT_THAT(RoundsToAgreeOn(Kind::kAllReduce, 0), ElementsAre(Pattern::kBitwiseOr));
  EXPECT_THAT(RoundsToAgreeOn(Kind::kAllReduce, 4096), ElementsAre(Pattern::kBitwiseOr));
}

}  // namespace
}  // namespace convoy
