#include "convoy/checkpoint/tensor_source.h"

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/import/leveldb_table.h"
#include "core/internal/macros.h"
#include "nlohmann/json.hpp"
#include "tests/checkpoint/tensorflow_writer.h"
#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using Json = nlohmann::json;
using Tensors = std::map<std::string, std::string>;
using ::testing::ElementsAre;
using ::testing::Pair;

fs::path Fixture(const fs::path& name) { return CONVOY_FIXTURES / name; }

absl::StatusOr<Tensors> ReadAll(const fs::path& path) {
  CONVOY_ASSIGN_OR_RETURN(const auto source, OpenTensorSource(path));
  CONVOY_RETURN_IF_ERROR(source->Verify());
  Tensors tensors;
  for (const auto& [name, spec] : source->contents().tensors) {
    std::string& bytes = tensors[name] = std::string(spec.bytes(), '?');
    CONVOY_RETURN_IF_ERROR(source->Read(name, std::as_writable_bytes(std::span(bytes))));
  }
  return tensors;
}

class TensorSourceTest : public ::testing::Test {
 protected:
  void ExpectContents(const fs::path& path, const Json& expected) {
    SCOPED_TRACE(path);
    const absl::StatusOr<Tensors> tensors = ReadAll(path);
    ASSERT_OK(tensors);
    const TensorSource::Contents contents = OpenTensorSource(path).value()->contents();
    Json actual = Json::object();
    for (const auto& [name, spec] : contents.tensors) {
      WriteFile(directory_ / "bytes", tensors->at(name));
      const auto digest = RunProcess({CONVOY_CMAKE, "-E", "sha256sum", directory_ / "bytes"});
      actual[name] = {{"dtype", std::string(DTypeName(spec.dtype))},
                      {"shape", spec.shape},
                      {"sha256", digest.out.substr(0, 64)}};
    }
    EXPECT_EQ(actual.dump(), expected["tensors"].dump());
    EXPECT_EQ(contents.skipped, expected.value("skipped", std::vector<std::string>()));
  }

  fs::path CopyOf(const std::string& checkpoint) {
    fs::copy(Fixture("tensorflow") / checkpoint, directory_ / checkpoint);
    return directory_ / checkpoint;
  }

  static std::string Opened(const fs::path& path) {
    const auto source = OpenTensorSource(path);
    return source.ok() ? (*source)->contents().path.string() : source.status().ToString();
  }

  TempDirectory directory_;
  const fs::path prefix_ = directory_ / "model";
};

TEST_F(TensorSourceTest, ReadsEverySafetensorsSampleAsTheLibraryDid) {
  int samples = 0;
  for (const fs::path& path : fs::directory_iterator(Fixture("safetensors"))) {
    if (path.extension() != ".safetensors") continue;
    ++samples;
    const Json expected = Json::parse(ReadFile(fs::path(path).replace_extension("expected.json")));
    if (expected["error"].is_null()) {
      ExpectContents(path, expected);
    } else if (path.stem() == "crafted_lfs_pointer") {
      EXPECT_THAT(OpenTensorSource(path), FailsWith(kInvalidArgument, "git lfs pull"));
    } else {
      EXPECT_THAT(OpenTensorSource(path), FailsWith(kDataLoss, path.string()));
    }
  }
  EXPECT_EQ(samples, 12);
}

TEST_F(TensorSourceTest, ReadsEveryTensorFlowSampleAsTensorFlowDid) {
  int samples = 0;
  for (const fs::path& directory : fs::directory_iterator(Fixture("tensorflow"))) {
    if (!is_directory(directory)) continue;
    ++samples;
    const Json expected = Json::parse(ReadFile(directory / "expected.json"));
    const fs::path path = directory / expected["source"].get<std::string>();
    if (expected["error"].is_null()) {
      ExpectContents(path, expected);
    } else {
      EXPECT_THAT(ReadAll(path), FailsWith(kDataLoss, expected["error"].get<std::string>()));
    }
  }
  EXPECT_EQ(samples, 12);
}

TEST_F(TensorSourceTest, RefusesToReadAnUnknownTensorOrIntoABufferOfAnotherSize) {
  for (const char* path : {"tensorflow/v1_saver", "safetensors/dtypes.safetensors"}) {
    const auto source = OpenTensorSource(Fixture(path)).value();
    EXPECT_THAT(source->Read("vocabulary", {}), FailsWith(kNotFound, "no tensor 'vocabulary'"));
    EXPECT_THAT(source->Read(source->contents().tensors.begin()->first, {}),
                FailsWith(kInvalidArgument, "into 0 bytes"));
  }
}

TEST_F(TensorSourceTest, TakesTheStepFromGlobalStep) {
  EXPECT_EQ(OpenTensorSource(Fixture("tensorflow/v1_saver")).value()->contents().step, 42);
  EXPECT_OK(OpenTensorSource(Fixture("tensorflow/v1_saver"), 42));
  EXPECT_THAT(OpenTensorSource(Fixture("tensorflow/v1_saver"), 41),
              FailsWith(kInvalidArgument, "not of step 41"));
}

TEST_F(TensorSourceTest, FindsATensorFlowCheckpointByAnyOfItsFiles) {
  const fs::path directory = Fixture("tensorflow/v1_saver");
  for (const char* name : {"", "checkpoint", "model.ckpt-42", "model.ckpt-42.index",
                           "model.ckpt-42.meta", "model.ckpt-42.data-00000-of-00001"}) {
    EXPECT_EQ(Opened(directory / name), directory / "model.ckpt-42");
  }
  EXPECT_EQ(Opened(Fixture("tensorflow/dtypes")), Fixture("tensorflow/dtypes/model"));

  fs::create_directory(directory_ / "variables");
  TensorFlowWriter().Write(directory_ / "variables/variables");
  EXPECT_EQ(Opened(directory_.path()), directory_ / "variables/variables");
}

TEST_F(TensorSourceTest, FollowsAStateFileHoweverItWasSaved) {
  const fs::path directory = CopyOf("object_based");
  fs::rename(directory / "ckpt-1.index", directory / "é 1.index");
  fs::rename(directory / "ckpt-1.data-00000-of-00001", directory / "é 1.data-00000-of-00001");
  const std::u16string utf16 = u"\uFEFFmodel_checkpoint_path: \"é 1\"\r\n";
  for (const std::string& text : std::vector<std::string>{
           "\xef\xbb\xbfmodel_checkpoint_path: \"é 1\"\r\nall_model_checkpoint_paths: \"x\"\r\n",
           std::string(reinterpret_cast<const char*>(utf16.data()), 2 * utf16.size()),
           "# model_checkpoint_path: \"ckpt-2\"\r\r  model_checkpoint_path :\t'é 1' # best",
           "model_checkpoint_path: \"ckpt-2\"\nmodel_checkpoint_path: \"./\\303\\251 1\"\n",
           R"(model_checkpoint_path: "C:\\Users\\me\\é 1")",
           R"(model_checkpoint_path: "C:\Users\me\é 1")",
           R"(model_checkpoint_path: "gs://bucket/run/é 1")",
       }) {
    WriteFile(directory / "checkpoint", text);
    EXPECT_EQ(fs::path(Opened(directory)).lexically_normal(), directory / "é 1") << text;
  }
}

TEST_F(TensorSourceTest, ACopiedDirectoryIsReadAndNotItsOriginal) {
  const fs::path copy = CopyOf("sharded");
  const fs::path original = Fixture("tensorflow/sharded/model");
  WriteFile(copy / "checkpoint",
            absl::StrCat("model_checkpoint_path: \"", original.string(), "\""));
  EXPECT_EQ(Opened(copy), copy / "model");
  fs::remove(copy / "model.index");
  EXPECT_EQ(Opened(copy), original);
}

TEST_F(TensorSourceTest, NeverGuessesAmongTensorFlowCheckpoints) {
  const fs::path directory = CopyOf("object_based");
  WriteFile(directory / "checkpoint", "model_checkpoint_path: \"ckpt-3\"");
  EXPECT_THAT(OpenTensorSource(directory), FailsWith(kNotFound, "\"ckpt-3\""));
  WriteFile(directory / "checkpoint", "model_checkpoint_path: \"ckpt-1");
  EXPECT_THAT(OpenTensorSource(directory), FailsWith(kInvalidArgument, "no TensorFlow state file"));
  fs::remove(directory / "checkpoint");
  EXPECT_THAT(OpenTensorSource(directory),
              FailsWith(kInvalidArgument, "ckpt-1.index, ckpt-2.index"));
}

TEST_F(TensorSourceTest, SaysWhatAPathIsIfItIsNoSource) {
  EXPECT_THAT(OpenTensorSource(prefix_), FailsWith(kNotFound, prefix_.string()));
  EXPECT_THAT(OpenTensorSource(directory_.path()), FailsWith(kInvalidArgument, "no run directory"));
  WriteFile(prefix_, "Some text, which is long enough");
  EXPECT_THAT(OpenTensorSource(prefix_), FailsWith(kInvalidArgument, "no run directory"));
  WriteFile(prefix_, std::string("PK\3\4\0\0\10\10", 8));
  EXPECT_THAT(OpenTensorSource(prefix_), FailsWith(kInvalidArgument, "torch.save"));
  fs::copy(Fixture("safetensors/dtypes.safetensors"), prefix_,
           fs::copy_options::overwrite_existing);
  EXPECT_EQ(Opened(prefix_), prefix_);
  fs::rename(prefix_, directory_ / "weights.safetensors");
  EXPECT_THAT(OpenTensorSource(directory_.path()), FailsWith(kInvalidArgument, "Name one file"));
  fs::create_directory(directory_ / "checkpoints");
  EXPECT_THAT(OpenTensorSource(directory_.path()), FailsWith(kNotFound, "has no checkpoint"));
}

TEST_F(TensorSourceTest, JoinsSlicesThatAreCutAlongEveryAxis) {
  // Large enough for offsets of three bytes in the keys, and for pieces of several buffers.
  const Shape shape = {3, 70, 9000};
  std::string whole(TensorSpec{DType::kU8, shape}.bytes(), '\0');
  std::ranges::generate(
      whole, [random = std::minstd_rand(1)]() mutable { return static_cast<char>(random()); });
  std::vector<Box> boxes;
  for (const Extent a : {Extent{1, 2}, {0, 1}}) {
    for (const Extent b : {Extent{0, 64}, {64, 6}}) {
      for (const Extent c : {Extent{8192, 808}, {0, 8192}}) boxes.push_back({a, b, c});
    }
  }
  TensorFlowWriter writer;
  writer.AddSliced("w", shape, boxes, whole);
  writer.Write(prefix_);
  EXPECT_TRUE(ReadAll(prefix_).value().at("w") == whole);
}

TEST_F(TensorSourceTest, RefusesSlicesThatDoNotTileTheirTensor) {
  const auto read = [&](const std::vector<Box>& boxes) {
    TensorFlowWriter writer;
    writer.AddSliced("w", {2, 2}, boxes, "abcdef");
    writer.Write(prefix_);
    return ReadAll(prefix_);
  };
  EXPECT_THAT(read({{{1, 1}, {0, 2}}, {{0, 1}, {0, 2}}}),
              IsOkAndHolds(ElementsAre(Pair("w", "abcd"))));
  EXPECT_THAT(read({{{0, 1}, {0, 2}}}), FailsWith(kDataLoss, "no slice for 2 of its elements"));
  EXPECT_THAT(read({{{0, 1}, {0, 2}}, {{0, 2}, {1, 1}}}), FailsWith(kDataLoss, "overlap"));
  EXPECT_THAT(read({{{0, 1}, {0, 2}}, {{2, 1}, {0, 2}}}), FailsWith(kDataLoss, "outside"));
}

TEST_F(TensorSourceTest, VerifiesVariantsThoughItSkipsThem) {
  TensorFlowWriter writer;
  writer.AddVariants("iterator", {std::string(200, 'x'), "state"});
  writer.Write(prefix_);
  const auto source = OpenTensorSource(prefix_).value();
  EXPECT_THAT(source->contents().skipped, ElementsAre("iterator"));
  EXPECT_OK(source->Verify());
  const fs::path shard = directory_ / "model.data-00000-of-00001";
  WriteFile(shard, ReadFile(shard).replace(100, 1, "y"));
  EXPECT_THAT(ReadAll(prefix_), FailsWith(kDataLoss, "'iterator'"));
}

TEST_F(TensorSourceTest, NoticesAFlipInEveryByteOfAShardStringsIncluded) {
  const fs::path shard = CopyOf("v1_saver") / "model.ckpt-42.data-00000-of-00001";
  const std::string good = ReadFile(shard);
  for (size_t i = 0; i < good.size(); ++i) {
    WriteFile(shard, std::string(good).replace(i, 1, 1, static_cast<char>(good[i] ^ 0x80)));
    EXPECT_THAT(ReadAll(shard), FailsWith(kDataLoss, shard.string())) << i;
  }
  WriteFile(shard, good.substr(1));
  EXPECT_THAT(OpenTensorSource(shard), FailsWith(kDataLoss, "cut off"));
}

// Changes a few bytes, often to the values that make lengths huge.
std::string Mutate(std::string bytes, std::mt19937& random) {
  if (bytes.empty()) return bytes;
  const size_t at = random() % bytes.size();
  switch (random() % 6) {
    case 0:
      return bytes.erase(at, 1 + (random() % 8));
    case 1:
      return bytes.insert(at, 1 + (random() % 9), random() % 2 == 0 ? '\xff' : '9');
    case 2:
      return bytes.replace(at, 5, "\xff\xff\xff\xff\x0f");
    case 3:
      return bytes.replace(at, 1, 1, bytes[random() % bytes.size()]);
    default:
      return bytes.replace(at, 1, 1, static_cast<char>(bytes[at] ^ (1 << (random() % 8))));
  }
}

// Whatever a file claims, its tensors are no larger than the files, and an error is one of input.
void ExpectSoundResult(const fs::path& path) {
  if (const auto source = OpenTensorSource(path); source.ok()) {
    for (const auto& [name, spec] : (*source)->contents().tensors) ASSERT_LT(spec.bytes(), 4096);
  }
  EXPECT_THAT(ReadAll(path).status().code(),
              ::testing::AnyOf(kOk, kDataLoss, kInvalidArgument, kFailedPrecondition));
}

TEST_F(TensorSourceTest, SurvivesMutatedSafetensorsFiles) {
  std::mt19937 random(1);
  const fs::path path = directory_ / "mutated.safetensors";
  for (const char* sample : {"dtypes", "metadata", "microscaling_dtypes", "scalars_and_empty"}) {
    const std::string good =
        ReadFile(Fixture("safetensors") / absl::StrCat(sample, ".safetensors"));
    for (int i = 0; i < 500; ++i) {
      std::string bytes = Mutate(good, random);
      // Half of the time, the header's length follows the change.
      if (i % 2 == 0) bytes[0] = static_cast<char>(bytes[0] + bytes.size() - good.size());
      WriteFile(path, bytes);
      ExpectSoundResult(path);
    }
  }
}

TEST_F(TensorSourceTest, AMutatedTensorFlowIndexIsRefusedOrReadsTheSame) {
  std::mt19937 random(2);
  const fs::path index = CopyOf("crafted_index_blocks") / "model.index";
  const std::string good = ReadFile(index);
  const Tensors expected = ReadAll(index).value();
  for (int i = 0; i < 2000; ++i) {
    WriteFile(index, Mutate(good, random));
    EXPECT_THAT(ReadAll(index),
                ::testing::AnyOf(IsOkAndHolds(expected), FailsWith(kDataLoss, index.string())));
  }
}

TEST_F(TensorSourceTest, SurvivesMutatedTensorFlowIndexesWhoseChecksumsMatch) {
  std::mt19937 random(3);
  for (const char* sample :
       {"partitioned/model.index", "open_ended_slices/model.index", "sharded/model.index",
        "scalars_and_empty/model.index", "v1_saver/model.ckpt-42.index"}) {
    const fs::path index = CopyOf(fs::path(sample).parent_path()) / fs::path(sample).filename();
    const auto good = ReadLevelDbTable(ReadFile(index)).value();
    for (int i = 0; i < 400; ++i) {
      auto table = good;
      std::string& value = std::next(table.begin(), random() % table.size())->second;
      value = Mutate(value, random);
      WriteFile(index, EncodeTable(table));
      ExpectSoundResult(index);
      WriteFile(index, EncodeTable(good, [&](const std::string& block) {
                  return random() % 2 == 0 ? Mutate(block, random) : block;
                }));
      ExpectSoundResult(index);
    }
  }
}

}  // namespace
}  // namespace convoy::test
