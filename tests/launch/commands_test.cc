// convoy inspect, verify, export and diff, run as a user runs them.
#include <sys/inotify.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/data_file.h"
#include "checkpoint/internal/safetensors.h"
#include "convoy/core/version.h"
#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

fs::path Fixture(const fs::path& name) { return CONVOY_FIXTURES / name; }

ProcessResult Convoy(Command arguments) {
  arguments.insert(arguments.begin(), CONVOY_PROGRAM);
  return RunProcess(arguments);
}

MATCHER_P2(Prints, code, text, "") {
  return arg.exit_code == code && arg.out.find(text) != std::string::npos;
}

MATCHER_P2(Complains, code, text, "") {
  return arg.exit_code == code && arg.err.find(text) != std::string::npos;
}

struct Tensor {
  std::string name;
  TensorSpec spec;
  std::string bytes;
};

template <typename T>
Tensor MakeTensor(const std::string& name, const std::vector<T>& values,
                  DType dtype = DTypeOf<T>()) {
  const size_t size = values.size() * sizeof(T);
  return {name,
          {dtype, {static_cast<int64_t>(size * 8 / DTypeBits(dtype))}},
          {reinterpret_cast<const char*>(values.data()), size}};
}

Tensor MakeText(const std::string& name, const std::string& text) {
  return MakeTensor(name, std::vector<uint8_t>(text.begin(), text.end()));
}

void FlipLastByte(const fs::path& path) {
  std::string bytes = ReadFile(path);
  bytes.back() = static_cast<char>(~bytes.back());
  WriteFile(path, bytes);
}

class CommandsTest : public ::testing::Test {
 protected:
  fs::path WriteSafetensors(const std::string& name, const std::vector<Tensor>& tensors) {
    std::vector<SafetensorsEntry> entries;
    std::string data;
    for (const Tensor& tensor : tensors) {
      entries.push_back({tensor.name, tensor.spec});
      data += tensor.bytes;
    }
    WriteFile(inputs_ / name, EncodeSafetensorsHeader(entries).value() + data);
    return inputs_ / name;
  }

  // Each tensor of the checkpoint holds its step, other than the `extra` ones.
  fs::path Save(int64_t step, Manifest manifest = {}, const std::vector<Tensor>& extra = {}) {
    const ConstTensorView view(step);
    std::vector<TensorPart> parts;
    parts.reserve(extra.size());
    for (const auto& [name, spec, bytes] : extra) {
      parts.push_back({.name = name, .spec = spec, .bytes = std::as_bytes(std::span(bytes))});
    }
    for (const char* name : {"model/w", "model_ema/w", "optimizer/w"}) {
      parts.push_back({.name = name, .spec = view.spec(), .bytes = view.bytes()});
    }
    DataFile data = DataFile::Plan(0, parts).value();
    fs::path directory = run_ / "checkpoints" / absl::StrCat("step-", step);
    fs::create_directories(directory);
    const auto file = MakePosixFileSystem()->Create(directory / DataFileName(0)).value();
    EXPECT_OK(data.Write([&](auto chunk) { return file->Append(chunk); }));
    manifest.step = step;
    manifest.ranks.resize(1);
    EXPECT_OK(MergeRecords(std::vector{data.Record().value()}, manifest));
    WriteFile(directory / kManifestName, EncodeManifest(manifest).value());
    return directory;
  }

  std::vector<std::string> Outputs(const std::string& folder = "") {
    return MakePosixFileSystem()->List(outputs_ / folder).value();
  }

  TempDirectory inputs_;
  TempDirectory outputs_;
  const fs::path run_ = inputs_ / "my run";
  const fs::path out_ = outputs_ / "out.safetensors";
  const fs::path folder_ = outputs_ / "trained/";
};

TEST_F(CommandsTest, HasHelpAndAVersion) {
  EXPECT_THAT(Convoy({"--version"}), Prints(0, Version()));
  EXPECT_THAT(Convoy({"--help"}), Prints(0, "inspect"));
  EXPECT_THAT(Convoy({"export", "--help"}), Prints(0, "--only"));
}

TEST_F(CommandsTest, WrongUsageAndMissingInputExitWithTwo) {
  EXPECT_THAT(Convoy({}), Complains(2, "inspect"));
  EXPECT_THAT(Convoy({"inspcet"}), Complains(2, "inspcet"));
  EXPECT_THAT(Convoy({"export", run_}), Complains(2, "OUT"));
  EXPECT_THAT(Convoy({"inspect", run_, "--step", "1.5"}), Complains(2, "whole number"));
  for (const Command& command : std::vector<Command>{
           {"inspect", run_}, {"verify", run_}, {"export", run_, out_}, {"diff", run_, run_}}) {
    EXPECT_THAT(Convoy(command), Complains(2, run_.string()));
  }
  EXPECT_THAT(Convoy({"verify", Fixture("safetensors/README.md")}), Complains(2, "it is no run"));
}

TEST_F(CommandsTest, InspectListsNamesDtypesShapesAndTheStep) {
  const ProcessResult result = Convoy({"inspect", Fixture("tensorflow/v1_saver")});
  EXPECT_THAT(result, Prints(0, "TensorFlow checkpoint, step 42, 5 tensors, 128 bytes\n"));
  EXPECT_THAT(result, Prints(0, "  dense_0/kernel  F32[4, 3]\n"));
  EXPECT_THAT(result, Prints(0, "  vocabulary      (skipped"));

  const fs::path path = WriteSafetensors("a", {MakeTensor<float>("w", {1, 2})});
  EXPECT_EQ(Convoy({"inspect", path, "--json"}).out,
            R"({"bytes":8,"format":"safetensors","path":")" + path.string() +
                R"(","skipped":[],"step":null,"tensors":{"w":{"dtype":"F32","shape":[2]}}})"
                "\n");
}

TEST_F(CommandsTest, ARunStandsForItsNewestGoodCheckpointOrTheChosenOne) {
  const fs::path oldest = Save(9);
  const fs::path middle = Save(10);
  const fs::path newest = Save(100);
  EXPECT_THAT(Convoy({"inspect", run_}), Prints(0, "step 100,"));
  EXPECT_THAT(Convoy({"inspect", oldest}), Prints(0, "step 9,"));
  EXPECT_THAT(Convoy({"inspect", run_, "--step", "010"}), Prints(0, "step 10,"));
  EXPECT_THAT(Convoy({"inspect", run_, "--step", "11"}), Complains(2, "9, 10, 100"));

  FlipLastByte(newest / DataFileName(0));
  const ProcessResult result = Convoy({"inspect", run_});
  EXPECT_THAT(result, Prints(0, "step 10,"));
  EXPECT_THAT(result, Complains(0, (newest / DataFileName(0)).string()));
  EXPECT_TRUE(exists(newest));
  EXPECT_THAT(Convoy({"export", run_, out_, "--step", "100"}), Complains(2, newest.string()));

  fs::remove(middle / kManifestName);
  fs::resize_file(oldest / DataFileName(0), 10);
  EXPECT_THAT(Convoy({"inspect", run_}), Complains(2, "Every checkpoint"));
}

TEST_F(CommandsTest, VerifyNamesEachDamagedCheckpointOfARun) {
  const std::vector<fs::path> saved = {Save(1), Save(2), Save(3), Save(4)};
  EXPECT_THAT(Convoy({"verify", run_}), Prints(0, "ok       " + saved[0].string()));

  FlipLastByte(saved[0] / DataFileName(0));
  FlipLastByte(saved[1] / kManifestName);
  fs::remove(saved[2] / DataFileName(0));
  const ProcessResult result = Convoy({"verify", run_});
  for (const int i : {0, 1, 2}) {
    EXPECT_THAT(result, Prints(1, "damaged  " + saved[i].string()));
    EXPECT_THAT(Convoy({"verify", saved[i]}), Prints(1, "damaged"));
  }
  EXPECT_THAT(result, Prints(1, "ok       " + saved[3].string()));
  EXPECT_THAT(Convoy({"verify", run_, "--step", "4"}), Prints(0, "ok"));
}

TEST_F(CommandsTest, VerifyChecksOtherFormatsAsFarAsTheyAllow) {
  const auto verify = [](const char* name) { return Convoy({"verify", Fixture(name)}); };
  EXPECT_THAT(verify("tensorflow/object_based"), Prints(0, "11 tensors"));
  EXPECT_THAT(verify("tensorflow/flipped_data_bit"), Prints(1, "checksum"));
  EXPECT_THAT(verify("tensorflow/missing_shard"), Prints(1, "model.data-00001-of-00002"));
  EXPECT_THAT(verify("safetensors/dtypes.safetensors"), Prints(0, "no checksums"));
  EXPECT_THAT(verify("safetensors/cut_off.safetensors"), Prints(1, "cut off"));
}

TEST_F(CommandsTest, AnExportIsIdenticalToItsSourceAndAligned) {
  Save(5);
  for (const fs::path& source :
       {run_, Fixture("tensorflow/dtypes"), Fixture("tensorflow/partitioned"),
        Fixture("tensorflow/scalars_and_empty"), Fixture("safetensors/no_tensors.safetensors"),
        Fixture("safetensors/microscaling_dtypes.safetensors")}) {
    EXPECT_THAT(Convoy({"export", source, out_}), Prints(0, "Exported"));
    EXPECT_THAT(Convoy({"diff", source, out_}), Prints(0, "identical"));
    const auto file = MakePosixFileSystem()->OpenForReading(out_).value();
    const SafetensorsHeader header = ReadSafetensorsHeader(*file, "out").value();
    for (const SafetensorsEntry& entry : header.entries) {
      EXPECT_EQ(entry.offset * 8 % DTypeBits(entry.spec.dtype), 0) << entry.name;
    }
    EXPECT_THAT(header.metadata, ElementsAre(::testing::Pair("format", "pt")));
  }
  EXPECT_THAT(Outputs(), ElementsAre("out.safetensors"));
}

TEST_F(CommandsTest, ExportTakesOnlyWhatIsUnderThePrefix) {
  Save(5);
  for (const char* prefix : {"model/", "model"}) {
    EXPECT_THAT(Convoy({"export", run_, out_, "--only", prefix}), Prints(0, "1 tensor "));
    EXPECT_THAT(Convoy({"inspect", out_}), Prints(0, "bytes\n  w  I64[]\n"));
  }
  EXPECT_THAT(Convoy({"export", run_, out_, "--only", "net/"}), Complains(2, "under 'net/'"));
}

TEST_F(CommandsTest, ExportLaysALaterPrefixOverAnEarlierOne) {
  const auto tensor = [](const char* name, float value) {
    return MakeTensor(name, std::vector{value});
  };
  const fs::path source = WriteSafetensors(
      "source", {tensor("model/w", 1), tensor("model/buffer", 2), tensor("model_average/w", 3)});
  const fs::path expected = WriteSafetensors("expected", {tensor("w", 3), tensor("buffer", 2)});
  EXPECT_THAT(Convoy({"export", "--only", "model", source, out_}).err,
              ::testing::HasSubstr("add --only model_average/"));
  EXPECT_THAT(Convoy({"export", "--only", "model", "--only", "model_average", source, out_}),
              Prints(0, "2 tensors"));
  EXPECT_EQ(Convoy({"diff", out_, expected}).exit_code, 0);
}

TEST_F(CommandsTest, ExportSkipsStringsWithANote) {
  EXPECT_THAT(Convoy({"export", Fixture("tensorflow/v1_saver"), out_}), Complains(0, "vocabulary"));
  EXPECT_THAT(Convoy({"inspect", out_}).out, Not(HasSubstr("vocabulary")));
}

TEST_F(CommandsTest, AFailedExportLeavesNoFileAndKeepsAnOldOne) {
  const fs::path damaged = Fixture("tensorflow/flipped_data_bit");
  EXPECT_THAT(Convoy({"export", damaged, out_}), Complains(2, "checksum"));
  const fs::path large = WriteSafetensors("large", {MakeTensor("w", std::vector<float>(100'000))});
  EXPECT_THAT(RunProcess({"sh", "-c", R"(ulimit -f 64 && exec "$0" "$@")", CONVOY_PROGRAM, "export",
                          large, out_}),
              Complains(1, "File too large"));
  EXPECT_THAT(Outputs(), IsEmpty());

  WriteFile(out_, "old");
  EXPECT_EQ(Convoy({"export", damaged, out_}).exit_code, 2);
  EXPECT_EQ(ReadFile(out_), "old");
}

TEST_F(CommandsTest, AKilledExportAndAnInterruptedOneLeaveNoFile) {
  // A hole in the file, far larger than what can be written before the signal comes.
  constexpr int64_t kTensorBytes = 1 << 20;
  std::vector<SafetensorsEntry> entries(8192, {"", {DType::kU8, {kTensorBytes}}});
  for (size_t i = 0; i < entries.size(); ++i) entries[i].name = absl::StrCat(i);
  WriteFile(inputs_ / "huge", EncodeSafetensorsHeader(entries).value());
  fs::resize_file(inputs_ / "huge", entries.back().offset + kTensorBytes);

  const auto export_until = [&](int signal, const fs::path& output) {
    Process process({CONVOY_PROGRAM, "export", inputs_ / "huge", output});
    // Its file may have no name, and then shows only among its descriptors.
    const Command list = {"ls", "-l", absl::StrCat("/proc/", process.pid(), "/fd")};
    ASSERT_TRUE(WaitUntil([&] {
      return CountOccurrences(RunProcess(list).out, outputs_.path().string() + "/") > 0;
    }));
    kill(process.pid(), signal);
    EXPECT_EQ(process.Wait().exit_code, 128 + signal);
  };
  export_until(SIGKILL, out_);
  export_until(SIGTERM, out_);
  export_until(SIGKILL, outputs_ / "");
  export_until(SIGTERM, folder_);
  EXPECT_THAT(Outputs(), IsEmpty());
}

TEST_F(CommandsTest, ExportNeverOverwritesItsSource) {
  const fs::path file = WriteSafetensors("a", {MakeTensor<float>("w", {1})});
  fs::create_symlink(file, out_);
  const fs::path checkpoint = Save(1);
  const fs::path tensorflow = inputs_ / "tensorflow";
  fs::copy(Fixture("tensorflow/sharded"), tensorflow);
  for (const auto& [source, output] : std::vector<std::pair<fs::path, fs::path>>{
           {file, file},
           {file, out_},
           {out_, file},
           {file, outputs_.path()},
           {file, outputs_ / "absent/out.safetensors"},
           {run_, checkpoint / DataFileName(0)},
           {run_, checkpoint / kManifestName},
           {tensorflow, tensorflow / "checkpoint"},
           {tensorflow, tensorflow / "model.index"},
           {tensorflow, tensorflow / "model.data-00001-of-00003"}}) {
    EXPECT_THAT(Convoy({"export", source, output}), Complains(2, "Name another file")) << output;
  }
}

TEST_F(CommandsTest, AFolderGetsTheModelItsConfigAndOneNameOfTiedWeights) {
  const auto weight = [](const char* name, float value) {
    return MakeTensor(name, std::vector{value});
  };
  std::vector<Tensor> extra = {weight("model/head", 1), weight("model/words", 1),
                               weight("model_average/head", 2), weight("model_average/words", 2),
                               MakeText("optional/model_tied", R"([["words", "head"]])")};
  Save(1, {}, extra);
  EXPECT_THAT(Convoy({"export", run_, folder_}), Complains(0, "no Hugging Face config"));
  EXPECT_THAT(Convoy({"inspect", folder_}), Prints(0, "3 tensors"));

  extra.push_back(weight("model/head/grad", 3));
  extra.push_back(MakeText("optional/model_config", R"({"model_type": "gpt2"})"));
  Save(2, {}, extra);
  EXPECT_THAT(Convoy({"export", run_, folder_}),
              Complains(0, "add --only model/ --only model_average/"));
  EXPECT_THAT(Outputs("trained"), ElementsAre("config.json", "model.safetensors"));
  EXPECT_EQ(ReadFile(folder_ / "config.json"), R"({"model_type": "gpt2"})");
  EXPECT_THAT(Convoy({"inspect", folder_}), Prints(0, "bytes\n  w      I64[]\n  words  F32[1]\n"));

  EXPECT_THAT(Convoy({"export", run_, folder_, "--only", "model_average"}), Prints(0, "1 tensor "));
  EXPECT_THAT(Convoy({"diff", folder_, WriteSafetensors("average", {weight("words", 2)})}),
              Prints(0, "identical"));
  EXPECT_THAT(Convoy({"export", run_, out_, "--only", "model"}), Prints(0, "4 tensors"));
}

TEST_F(CommandsTest, ShardsReplaceAFoldersWeightsAndNothingElse) {
  const fs::path source =
      WriteSafetensors("source", {MakeTensor<float>("a", {1}), MakeTensor<float>("b", {2}),
                                  MakeTensor<float>("c", {3, 4, 5}), MakeTensor<float>("d", {6})});
  const auto export_in = [&](const char* size) {
    EXPECT_THAT(Convoy({"export", source, folder_, "--shard-size", size}), Prints(0, "4 tensors"));
    EXPECT_THAT(Convoy({"diff", source, folder_}), Prints(0, "identical"));
    return Outputs("trained");
  };
  fs::create_directory(folder_);
  WriteFile(folder_ / "config.json", "mine");
  WriteFile(folder_ / "model-notes.safetensors", "mine");
  EXPECT_THAT(export_in("0.024kB"),
              ElementsAre("config.json", "model-notes.safetensors", "model.safetensors"));
  EXPECT_THAT(export_in("8"),
              ElementsAre("config.json", "model-00001-of-00003.safetensors",
                          "model-00002-of-00003.safetensors", "model-00003-of-00003.safetensors",
                          "model-notes.safetensors", "model.safetensors.index.json"));
  EXPECT_THAT(ReadFile(folder_ / "model.safetensors.index.json"), HasSubstr("\"total_size\": 24"));
  EXPECT_THAT(Convoy({"export", folder_, outputs_ / "copy/"}), Prints(0, "4 tensors"));
  EXPECT_EQ(ReadFile(outputs_ / "copy/config.json"), "mine");

  EXPECT_THAT(Convoy({"export", folder_, folder_}), Complains(2, "it holds the source"));
  EXPECT_THAT(Convoy({"export", folder_, folder_ / "model-00002-of-00003.safetensors"}),
              Complains(2, "a shard of the source"));
  EXPECT_THAT(export_in("1GiB"),
              ElementsAre("config.json", "model-notes.safetensors", "model.safetensors"));
  EXPECT_THAT(Convoy({"export", folder_, folder_}), Complains(2, "it holds the source"));
}

TEST_F(CommandsTest, AFoldersConfigStaysOnlyBesideWeightsOfTheSameShapes) {
  const auto export_of = [&](const std::vector<float>& values) {
    return Convoy({"export", WriteSafetensors("source", {MakeTensor("a", values)}), folder_});
  };
  EXPECT_THAT(export_of({1}), Complains(0, "needs one as"));
  WriteFile(folder_ / "config.json", "mine");
  EXPECT_THAT(export_of({2}), Complains(0, "will use the one that was already in"));
  const std::string weights = ReadFile(folder_ / "model.safetensors");
  EXPECT_THAT(export_of({3, 4}), Complains(2, "config.json belongs to weights with other names"));
  EXPECT_EQ(ReadFile(folder_ / "model.safetensors"), weights);
  EXPECT_EQ(ReadFile(folder_ / "config.json"), "mine");
}

TEST_F(CommandsTest, AFolderIsNeverWithoutWeightsWhileALaterStepReplacesThem) {
  const Tensor config = MakeText("optional/model_config", "{}");
  Save(1, {}, {MakeTensor<float>("model/a", {1}), config});
  ASSERT_THAT(Convoy({"export", run_, folder_}), Prints(0, "Exported"));
  const std::string first = ReadFile(folder_ / "model.safetensors");
  Save(2, {}, {MakeTensor<float>("model/a", {2}), config});

  // A file that is moved away gives an event, and one that a rename replaces does not.
  const int watcher = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  ASSERT_GE(inotify_add_watch(watcher, (folder_ / "model.safetensors").c_str(), IN_MOVE_SELF), 0);
  EXPECT_THAT(Convoy({"export", run_, folder_}), Prints(0, "Exported"));
  inotify_event event{};
  EXPECT_FALSE(read(watcher, &event, sizeof(event)) > 0 && (event.mask & IN_MOVE_SELF) != 0);
  close(watcher);
  EXPECT_NE(ReadFile(folder_ / "model.safetensors"), first);
}

TEST_F(CommandsTest, AFailedExportToAFolderChangesNothing) {
  const fs::path large = WriteSafetensors(
      "large", {MakeTensor<float>("a", {1}), MakeTensor("b", std::vector<float>(100'000))});
  const auto export_to_full_disk = [&] {
    EXPECT_THAT(RunProcess({"sh", "-c", R"(ulimit -f 64 && exec "$0" "$@")", CONVOY_PROGRAM,
                            "export", large, folder_, "--shard-size", "1kB"}),
                Complains(1, "File too large"));
  };
  export_to_full_disk();
  EXPECT_THAT(Outputs(), IsEmpty());
  fs::create_directory(folder_);
  WriteFile(folder_ / "model.safetensors", "old");
  export_to_full_disk();
  EXPECT_THAT(Outputs("trained"), ElementsAre("model.safetensors"));
  EXPECT_EQ(ReadFile(folder_ / "model.safetensors"), "old");

  EXPECT_THAT(Convoy({"export", large, Save(1) / ""}), Complains(2, "a convoy checkpoint"));
  EXPECT_THAT(Convoy({"export", large, large / ""}), Complains(2, "is no folder"));
  EXPECT_THAT(Convoy({"export", large, outputs_ / "a/b/"}), Complains(2, "does not exist"));
  EXPECT_THAT(Convoy({"export", large, out_, "--shard-size", "1MB"}), Complains(2, "a folder"));
  for (const char* size : {"0", "-1", "GB", "5 gigs", "1,5GB", "99999999999GB"}) {
    EXPECT_THAT(Convoy({"export", large, folder_, "--shard-size", size}), Complains(2, "a size"));
  }
}

TEST_F(CommandsTest, ExportFindsTheBestCheckpoint) {
  const auto best = [&] { return Convoy({"export", run_, out_, "--best"}); };
  const auto save = [&](int64_t step, double metric, const char* name, std::optional<bool> higher) {
    return Save(step, {.metric = metric, .metric_name = name, .higher_is_better = higher});
  };
  EXPECT_THAT(best(), Complains(2, "needs a run directory"));
  Save(9);
  EXPECT_THAT(best(), Complains(2, "keep_best"));
  save(1, 0.5, "loss", std::nullopt);
  save(2, 0.25, "loss", std::nullopt);
  EXPECT_THAT(best(), Complains(2, "Choose a step:\n  step 1: 0.5\n  step 2: 0.25"));
  save(3, 0.25, "loss", false);
  save(4, std::numeric_limits<double>::quiet_NaN(), "loss", false);
  EXPECT_THAT(best(), Prints(0, "step 2, with loss 0.25"));
  EXPECT_THAT(Convoy({"diff", run_, out_, "--step", "2"}), Prints(0, "identical"));

  const fs::path highest = save(5, 0.2, "accuracy", true);
  save(6, 0.1, "accuracy", true);
  EXPECT_THAT(best(), Prints(0, "step 5, with accuracy 0.2"));
  FlipLastByte(highest / DataFileName(0));
  EXPECT_THAT(best(), Complains(2, highest.string()));
  FlipLastByte(highest / kManifestName);
  EXPECT_THAT(best(), ::testing::AllOf(Prints(0, "step 6,"), Complains(0, highest.string())));
  EXPECT_THAT(Convoy({"export", run_, out_, "--best", "--step", "1"}), Complains(2, "excludes"));

  EXPECT_THAT(Convoy({"export", Fixture("run-v1"), out_, "--best"}), Prints(0, "is step 1,"));
  EXPECT_THAT(Convoy({"export", Fixture("best-run-v1"), out_, "--best"}), Prints(0, "is step 2,"));
}

TEST_F(CommandsTest, DiffSaysWhichTensorsDifferAndByHowMuch) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr int64_t kBig = int64_t{1} << 62;
  const std::string a = WriteSafetensors(
      "a", {MakeTensor<float>("same", {kNan}), MakeTensor<float>("w", {1, 2, 3, kNan}),
            MakeTensor<float>("zero", {0.0F}), MakeTensor<int64_t>("big", {kBig, -1}),
            MakeTensor<float>("gone", {1}), MakeTensor<float>("type", {1})});
  const std::string b = WriteSafetensors(
      "b", {MakeTensor<float>("same", {kNan}), MakeTensor<float>("w", {1, 2.5, 2.75, 0}),
            MakeTensor<float>("zero", {-0.0F}), MakeTensor<int64_t>("big", {kBig + 3, 1}),
            MakeTensor<float>("new", {1}), MakeTensor<int32_t>("type", {1})});
  const ProcessResult result = Convoy({"diff", a, b});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_EQ(result.out, absl::StrCat("big: 2 of 2 elements differ, by at most 3\n",
                                     "gone: only in " + a + "\n", "new: only in " + b + "\n",
                                     "type: F32[1] in " + a + ", but I32[1] in " + b + "\n",
                                     "w: 3 of 4 elements differ, by at most 0.5, 1 with a NaN\n",
                                     "zero: 1 of 1 element differs, by at most 0\n",
                                     a + " and " + b + " differ in 6 of 7 tensors\n"));
}

TEST_F(CommandsTest, DiffDecodesEveryKindOfNumber) {
  struct Case {
    DType dtype;
    std::vector<uint8_t> bytes;
    const char* magnitude;
  };
  const std::vector<Case> cases = {
      {DType::kI8, {0xFE}, "2"},
      {DType::kU16, {0xFF, 0xFF}, "65535"},
      {DType::kF16, {0x00, 0x3E}, "1.5"},
      {DType::kBF16, {0x20, 0xC0}, "2.5"},
      {DType::kC64, {0, 0, 0x40, 0x40, 0, 0, 0x80, 0x40}, "5"},
      {DType::kF8E5M2, {0x7B}, "57344"},
      {DType::kF8E4M3, {0x7E}, "448"},
      {DType::kF8E5M2Fnuz, {0x7F}, "57344"},
      {DType::kF8E4M3Fnuz, {0x7F}, "240"},
      {DType::kF8E8M0, {0x82}, "8"},
      {DType::kF6E2M3, {0xC0, 0x07, 0x00}, "7.5"},
      {DType::kF6E3M2, {0x00, 0x00, 0x7C}, "28"},
      {DType::kF4, {0x10}, "0.5"},
  };
  for (const auto& [dtype, bytes, magnitude] : cases) {
    const std::vector<uint8_t> zeros(bytes.size());
    EXPECT_THAT(Convoy({"diff", WriteSafetensors("a", {MakeTensor("w", zeros, dtype)}),
                        WriteSafetensors("b", {MakeTensor("w", bytes, dtype)})}),
                Prints(1, absl::StrCat("differs, by at most ", magnitude, "\n")))
        << DTypeName(dtype);
  }
}

TEST_F(CommandsTest, DiffAppliesTheStepToTheRun) {
  ASSERT_EQ(Convoy({"export", Save(1), out_}).exit_code, 0);
  Save(4);
  EXPECT_THAT(Convoy({"diff", out_, run_}), Prints(1, "model/w: 1 of 1 element differs"));
  EXPECT_THAT(Convoy({"diff", out_, run_, "--step", "1"}), Prints(0, "identical: 3 tensors"));
}

}  // namespace
}  // namespace convoy::test
