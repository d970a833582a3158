#include "convoy/input/example.h"

#include "absl/strings/str_cat.h"
#include "tensorflow/core/example/example.pb.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Int64s = std::vector<int64_t>;
using Strings = std::vector<std::string>;

auto IsRefusedWith(const char* text) { return FailsWith(absl::StatusCode::kInvalidArgument, text); }

template <typename T>
std::vector<T> Copy(const absl::StatusOr<std::span<const T>>& values) {
  return {values.value().begin(), values.value().end()};
}

TEST(ExampleTest, ErrorsNameTheFileTheRecordAndTheFeature) {
  Example example;
  example.Set("label", Int64s{1, 2});
  example.Set("image", Strings{"abc"});
  ASSERT_OK(example.Parse({.bytes = example.Serialize(), .file = "data/a", .index = 7}));
  EXPECT_THAT(example["lable"].Int64(),
              IsRefusedWith("data/a, record 7: feature 'lable' is missing. The record has "
                            "'image', 'label'."));
  EXPECT_THAT(example["label"].Float(), IsRefusedWith("'label' holds integers, not floats"));
  EXPECT_THAT(example["label"].Int64(), IsRefusedWith("'label' has 2 values, not 1"));
  EXPECT_THAT(example["label"].Int64s(3).status(), IsRefusedWith("has 2 values, not 3"));
  EXPECT_THAT(example["image"].String(784), IsRefusedWith("'image' has 3 bytes, not 784"));
  EXPECT_THAT(example.Parse({.bytes = "\x0a\x05", .file = "data/b", .index = 8}),
              IsRefusedWith("data/b, record 8: its 2 bytes are no Example"));

  SequenceExample sequence;
  sequence.SetList("words", {Int64s{1}, Strings{"a"}});
  ASSERT_OK(sequence.Parse({.bytes = sequence.Serialize(), .file = "data/c"}));
  EXPECT_THAT(sequence.List("words").value()[1].Int64(),
              IsRefusedWith("data/c, record 0: feature 1 of the list 'words' holds byte strings"));
  EXPECT_THAT(sequence.List("word").status(), IsRefusedWith("feature list 'word' is missing"));
}

TEST(ExampleTest, TheLastOfANameCountsAmongFewFeaturesOrMany) {
  for (const int count : {2, 100}) {
    Example first;
    Example second;
    for (int i = count; i > 0; --i) first.Set(absl::StrCat(i), Int64s{i});
    second.Set("2", std::vector{0.5F});
    Example both;
    ASSERT_OK(both.Parse({.bytes = first.Serialize() + second.Serialize()}));
    EXPECT_EQ(std::ssize(both.names()), count);
    EXPECT_THAT(both["2"].Float(), IsOkAndHolds(0.5F));
    for (int i = 3; i <= count; ++i) EXPECT_THAT(both[absl::StrCat(i)].Int64(), IsOkAndHolds(i));
    EXPECT_EQ(both["0"].kind(), Feature::Kind::kMissing);
  }
}

TEST(ExampleTest, NothingIsLeftOfTheRecordBefore) {
  Example full;
  full.Set("a", Int64s{1});
  full.Set("b", Int64s{2});
  Example bare;
  bare.Set("a", {});
  ASSERT_OK(full.Parse({.bytes = bare.Serialize()}));
  EXPECT_THAT(full.names(), ElementsAre("a"));
  EXPECT_EQ(full["a"].kind(), Feature::Kind::kNone);
  EXPECT_THAT(Copy(full["a"].Floats()), IsEmpty());
}

TEST(ExampleTest, WorksBesideAProgramsOwnCopyOfTensorFlowsProtos) {
  SequenceExample ours;
  ours.context().Set("id", Int64s{INT64_MIN, 7});
  ours.context().Set("none", std::vector<float>());
  ours.SetList("frames", {std::vector{1.5F, -2.0F}, Strings{std::string("a\0b", 3)}});

  tensorflow::SequenceExample theirs;
  ASSERT_TRUE(theirs.ParseFromString(ours.Serialize()));
  EXPECT_EQ(theirs.GetDescriptor()->full_name(), "tensorflow.SequenceExample");
  const auto& context = theirs.context().feature();
  EXPECT_THAT(context.at("id").int64_list().value(), ElementsAre(INT64_MIN, 7));
  EXPECT_TRUE(context.at("none").has_float_list());
  auto& frames = theirs.mutable_feature_lists()->mutable_feature_list()->at("frames");
  EXPECT_THAT(frames.feature(0).float_list().value(), ElementsAre(1.5F, -2.0F));

  frames.add_feature()->mutable_int64_list()->add_value(-3);
  ASSERT_OK(ours.Parse({.bytes = theirs.SerializeAsString()}));
  const std::vector<Feature> read = ours.List("frames").value();
  ASSERT_EQ(read.size(), 3U);
  EXPECT_THAT(read[1].String(), IsOkAndHolds(std::string("a\0b", 3)));
  EXPECT_THAT(read[2].Int64(), IsOkAndHolds(-3));
  EXPECT_THAT(Copy(ours.context()["id"].Int64s()), ElementsAre(INT64_MIN, 7));
}

}  // namespace
}  // namespace convoy::test
