// A model that the ranks hold in slices: its warm start, and restores under any kind of sharding.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>

#include "checkpoint/internal/hugging_face.h"
#include "checkpoint/internal/safetensors.h"
#include "convoy/monitored/recoverable_session.h"
#include "convoy/session_manager/session_manager.h"
#include "convoy/session_manager/warm_start.h"
#include "job/internal/job_services.h"
#include "session_manager/internal/scaffold_contents.h"
#include "state/checkpoint_loader.h"
#include "state/internal/other_run.h"
#include "state/internal/warm_start.h"
#include "tests/session_manager/saver_test.h"

namespace convoy::test {
namespace {

using Code = absl::StatusCode;
using ::testing::ElementsAre;
using Floats = std::vector<float>;
using NamedFloats = std::map<std::string, Floats>;

constexpr int64_t kLayerSize = 50'001;

Floats CountingFrom(float first, size_t size) {
  Floats values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// Returns whole tensors, whose values all follow from `seed`. "head" is tied to "embedding", and
// some ranks' slices of "tiny" are empty. "moment" is no weight, and "table" is never sliced.
NamedFloats NetValues(float seed) {
  return {
      {"embedding", CountingFrom(seed, kLayerSize)}, {"head", CountingFrom(seed, kLayerSize)},
      {"layer", CountingFrom(seed + 1, kLayerSize)}, {"moment", CountingFrom(seed + 2, kLayerSize)},
      {"table", CountingFrom(seed + 3, kLayerSize)}, {"tiny", {seed + 4}}};
}

class Net final : public State {
 public:
  static Net& AddTo(Scaffold& scaffold, bool sliced) {
    const auto net = std::make_shared<Net>(scaffold.job(), sliced);
    scaffold.AddState("net", net);
    StateList& list = scaffold.contents().saved;
    list.tied = {{"net/embedding", "net/head"}};
    if (sliced) list.sliced = {"net/embedding", "net/head", "net/layer", "net/tiny"};
    return *net;
  }

  Net(const Job& job, bool sliced) : job_(job), sliced_(sliced) { Set(NetValues(0)); }

  void Set(const NamedFloats& wholes) { own_ = OwnPartOf(wholes); }
  bool Is(const NamedFloats& wholes) const { return own_ == OwnPartOf(wholes); }

  absl::Status Save(StateWriter& writer) const override {
    for (const auto& [name, values] : own_) {
      IsSliced(name) ? writer.WriteShard(name, values, ShardOf(name)) : writer.Write(name, values);
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (auto& [name, values] : own_) {
      IsSliced(name) ? reader.ReadShard(name, values, ShardOf(name)) : reader.Read(name, values);
    }
    return absl::OkStatus();
  }

 private:
  bool IsSliced(const std::string& name) const { return sliced_ && name != "table"; }
  int64_t Begin(int64_t size, int rank) const { return size * rank / job_.size(); }

  Shard ShardOf(const std::string& name) const {
    const int64_t size = name == "tiny" ? 1 : kLayerSize;
    return {{size}, Begin(size, job_.rank())};
  }

  NamedFloats OwnPartOf(NamedFloats tensors) const {
    for (auto& [name, values] : tensors) {
      if (!IsSliced(name)) continue;
      values = Floats(values.begin() + Begin(std::ssize(values), job_.rank()),
                      values.begin() + Begin(std::ssize(values), job_.rank() + 1));
    }
    return tensors;
  }

  const Job& job_;
  const bool sliced_;
  NamedFloats own_;
};

// The tensors that a file of pretrained weights has, and the state after a warm start from them.
NamedFloats Pretrained() {
  NamedFloats tensors = NetValues(100);
  tensors.erase("head");
  tensors.erase("moment");
  return tensors;
}

NamedFloats WarmStarted() {
  NamedFloats tensors = NetValues(100);
  tensors["moment"] = NetValues(0)["moment"];
  return tensors;
}

WarmStartOptions IntoNet() { return {.into = "net/", .skip = {"moment"}}; }

// Records where each tensor is read to.
class RecordingSource final : public TensorSource {
 public:
  explicit RecordingSource(NamedFloats tensors)
      : tensors_(std::move(tensors)), contents_{.path = "weights"} {
    for (const auto& [name, values] : tensors_) {
      contents_.tensors[name] = ConstTensorView(values).spec();
    }
  }

  const Contents& contents() const override { return contents_; }
  absl::Status Read(const std::string& name, std::span<std::byte> out) override {
    if (name == damaged) return absl::DataLossError("bad checksum");
    EXPECT_TRUE(read_to.emplace(name, out.data()).second) << name << " is read twice";
    std::ranges::copy(ConstTensorView(tensors_.at(name)).bytes(), out.begin());
    return absl::OkStatus();
  }
  absl::Status Verify() override { return absl::OkStatus(); }

  std::string damaged;
  std::map<std::string, const std::byte*> read_to;

 private:
  NamedFloats tensors_;
  Contents contents_;
};

// Starts a sliced net on three ranks, with `init` as the init function.
void ExpectStartGives(const NamedFloats& expected, const std::function<void(Scaffold&)>& init) {
  ExpectOnRanks(3, [&](Job& job) {
    Scaffold scaffold(job);
    const Net& net = Net::AddTo(scaffold, /*sliced=*/true);
    scaffold.startup().init_fn = [&](Scaffold& fresh, Session&) {
      init(fresh);
      return absl::OkStatus();
    };
    EXPECT_OK(SessionManager(scaffold).CreateSession());
    EXPECT_TRUE(net.Is(expected));
  });
}

TEST(FillTensorsTest, AShardGetsItsPartOfAConvertedTensorAndSoDoesItsTwin) {
  RecordingSource source({{"first", {1, 2, 3, 4}}});
  std::vector<double> first(2);
  std::vector<double> twin(2);
  const TensorSpec whole{DType::kF64, {4}};
  const std::vector<TensorToFill> shards = {{"first", whole, TensorView(first).bytes(), 8},
                                            {"twin", whole, TensorView(twin).bytes(), 8}};
  ASSERT_OK(FillTensors(shards, {{"first", "twin"}}, source, {}));
  EXPECT_THAT(first, ElementsAre(2, 3));
  EXPECT_THAT(twin, ElementsAre(2, 3));
}

TEST(SlicedWarmStartTest, EveryRankGetsItsSlicesThroughOneBufferOfTheChief) {
  ExpectStartGives(WarmStarted(), [](Scaffold& scaffold) {
    RecordingSource source(Pretrained());
    EXPECT_OK(WarmStart(scaffold, source, IntoNet()));
    EXPECT_EQ(source.read_to.at("layer"), source.read_to.at("embedding"));
    EXPECT_EQ(source.read_to.at("tiny"), source.read_to.at("embedding"));
  });
}

TEST(SlicedWarmStartTest, AnInitFunctionMayMakeNoWarmStartOrSeveral) {
  ExpectStartGives(NetValues(0), [](Scaffold&) {});
  ExpectStartGives(WarmStarted(), [](Scaffold& scaffold) {
    for (const auto& [name, values] : Pretrained()) {
      RecordingSource source({{name, values}});
      EXPECT_OK(WarmStart(scaffold, source, {.into = "net/", .allow_missing = true}));
    }
  });
}

TEST(SlicedWarmStartTest, AWarmStartThatFailsChangesNoRankAndAnotherMayFollow) {
  NamedFloats expected = NetValues(0);
  expected["tiny"] = {7};
  ExpectStartGives(expected, [](Scaffold& scaffold) {
    RecordingSource damaged(Pretrained());
    damaged.damaged = "table";
    EXPECT_THAT(WarmStart(scaffold, damaged, IntoNet()), FailsWith(Code::kDataLoss, "checksum"));

    RecordingSource intact(Pretrained());
    WarmStartOptions throwing = IntoNet();
    throwing.convert = [](const auto&, const auto&, const auto&) -> absl::Status {
      throw std::runtime_error("no such layout");
    };
    EXPECT_THAT(WarmStart(scaffold, intact, throwing).status().message(),
                ::testing::HasSubstr("no such layout"));

    RecordingSource moments(NetValues(100));
    EXPECT_THAT(WarmStart(scaffold, moments, {.into = "net/"}),
                FailsWith(Code::kFailedPrecondition, "'net/moment' is sharded"));
    EXPECT_TRUE(moments.read_to.empty());

    RecordingSource tiny({{"tiny", {7}}});
    EXPECT_OK(WarmStart(scaffold, tiny, {.into = "net/", .allow_missing = true}));
  });
}

TEST(SlicedWarmStartTest, WhatAConversionLeavesAloneKeepsEachRanksValues) {
  NamedFloats expected = NetValues(0);
  std::fill_n(expected["layer"].begin(), 20'000, -1);
  ExpectStartGives(expected, [](Scaffold& scaffold) {
    RecordingSource source({{"layer", Floats(20'000, -1)}});
    const auto first_rows = [](const std::string&, const ConstTensorView& from,
                               const TensorView& to) {
      std::ranges::copy(from.bytes(), to.data());
      return absl::OkStatus();
    };
    EXPECT_OK(WarmStart(scaffold, source,
                        {.into = "net/", .allow_missing = true, .convert = first_rows}));
  });
}

TEST(SlicedWarmStartTest, AnErrorOnOneRankReachesAll) {
  for (const bool on_chief : {true, false}) {
    const auto results = RunRanks(3, [&](Job& job) {
      Scaffold scaffold(job);
      Net::AddTo(scaffold, /*sliced=*/true);
      AddLambdaState(scaffold, "odd", LambdaState([&](StateWriter&) {
                       if (!on_chief && job.rank() == 2) throw std::runtime_error("bad worker");
                     }));
      scaffold.startup().init_fn = [](Scaffold& fresh, Session&) {
        RecordingSource source(Pretrained());
        source.damaged = "layer";
        return WarmStart(fresh, source, IntoNet()).status();
      };
      return SessionManager(scaffold).CreateSession().status();
    });
    for (const RankResult& result : results) {
      EXPECT_THAT(result.status.message(),
                  ::testing::HasSubstr(on_chief ? "bad checksum" : "bad worker"));
    }
  }
}

TEST(SlicedWarmStartTest, OutsideTheInitFunctionItIsRefusedInsteadOfWaiting) {
  ExpectOnRanks(2, [](Job& job) {
    Scaffold scaffold(job);
    const Net& net = Net::AddTo(scaffold, /*sliced=*/true);
    ASSERT_OK(SessionManager(scaffold).CreateSession());
    RecordingSource source(Pretrained());
    EXPECT_THAT(WarmStart(scaffold, source, IntoNet()),
                FailsWith(Code::kFailedPrecondition, "Call WarmStart from Startup::init_fn"));
    EXPECT_TRUE(net.Is(NetValues(0)));
  });
}

TEST(SlicedWarmStartTest, EachTensorCountsAsProgress) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  Net::AddTo(scaffold, /*sliced=*/true);
  std::set<uint64_t> seen;
  WarmStartOptions options = IntoNet();
  options.convert = [&](const auto&, const auto&, const auto&) {
    seen.insert(job.services().vitals().activity()->Observe().progress);
    return absl::OkStatus();
  };
  RecordingSource source(Pretrained());
  ASSERT_OK(WarmStart(scaffold, source, options));
  EXPECT_EQ(seen.size(), Pretrained().size());
}

// Writes each tensor into a file of its own.
void WriteShardedFolder(const std::filesystem::path& folder, const NamedFloats& tensors) {
  hugging_face::WeightMap index;
  for (const auto& [name, values] : tensors) {
    const ConstTensorView view(values);
    std::vector<SafetensorsEntry> entries = {{name, view.spec()}};
    const std::string file = hugging_face::ShardName(index.size() + 1, tensors.size());
    WriteFile(folder / file,
              EncodeSafetensorsHeader(entries).value() +
                  std::string(reinterpret_cast<const char*>(view.data()), view.bytes().size()));
    index[name] = file;
  }
  WriteFile(folder / hugging_face::kIndexName, hugging_face::EncodeIndex(index, 0));
}

TEST(SlicedWarmStartTest, ARecoveryGoesBackToTheWeightsOfAShardedFolder) {
  const TempDirectory folder;
  WriteShardedFolder(folder.path(), Pretrained());
  // WarmStartFrom does nothing in a recovery, whereas a program's own function loads again.
  const auto load_always = [&](Scaffold& fresh, Session&) {
    return WarmStart(fresh, *OpenTensorSource(folder.path()).value(), IntoNet()).status();
  };
  for (const auto& init : {WarmStartFrom(folder.path(), IntoNet()), {load_always}}) {
    ExpectOnRanks(3, [&](Job& job) {
      Scaffold scaffold(job);
      Net& net = Net::AddTo(scaffold, /*sliced=*/true);
      scaffold.startup().init_fn = init;
      int attempts = 0;
      const auto train = scaffold.AddTrainOp("train", [&] {
        EXPECT_TRUE(net.Is(WarmStarted()));
        net.Set(NetValues(5));
        if (++attempts == 1) {
          job.communicator().Barrier().Wait().IgnoreError();
          ThrowIfFailed(absl::AbortedError("planned"));
        }
      });
      auto session = RecoverableSession::Create(scaffold, {}, {.backoff = {}}).value();
      EXPECT_OK(session.Run(train));
      EXPECT_OK(session.Close());
      EXPECT_EQ(attempts, 2);
    });
  }
}

class SlicedRestoreTest : public SaverTest {
 protected:
  // Saves step 1, with the values that `values_on` gives each rank.
  void SaveNet(int size, bool sliced, const std::function<NamedFloats(int rank)>& values_on) {
    Run(size, [&](Rank& rank) {
      Net::AddTo(rank.scaffold, sliced).Set(values_on(rank.job.rank()));
      EXPECT_OK(rank.SaveAndWait(1));
    });
  }

  void ExpectRestore(int size, bool sliced, const std::function<NamedFloats(int rank)>& values_on) {
    Run(size, [&](Rank& rank) {
      const Net& net = Net::AddTo(rank.scaffold, sliced);
      EXPECT_THAT(rank.saver.Restore(), IsOkAndHolds(1));
      EXPECT_TRUE(net.Is(values_on(rank.job.rank())));
      EXPECT_EQ(rank.model.values.layers, rank.model.ValuesAt(1).layers);
    });
  }

  static NamedFloats Trained(int /*rank*/) { return NetValues(9); }

  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
};

INSTANTIATE_TEST_SUITE_P(Directory, SlicedRestoreTest, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Shared" : "Hidden"; });

TEST_P(SlicedRestoreTest, ARunMaySwitchItsShardingAndItsRanks) {
  for (const bool saved_sliced : {false, true}) {
    remove_all(options_.run_dir);
    SaveNet(2, saved_sliced, Trained);
    ExpectRestore(3, /*sliced=*/true, Trained);
    ExpectRestore(2, /*sliced=*/false, Trained);
    ExpectRestore(1, /*sliced=*/true, Trained);
  }
}

TEST_P(SlicedRestoreTest, NoRankLoadsTheWholeTensorsOfAnUnshardedRun) {
  SaveNet(2, /*sliced=*/false, Trained);
  for (const bool sliced : {false, true}) {
    Run(3, [&](Rank& rank) {
      Net::AddTo(rank.scaffold, sliced);
      Agreement ranks(rank.job.communicator());
      CheckpointLoader loader(ranks, CheckpointReader::Open(*files_, Checkpoint(1)).value(),
                              shared());
      PageBuffer buffer;
      ASSERT_THAT(loader.Load(rank.scaffold.contents().saved, buffer), IsOkAndHolds(""));
      size_t held = 0;
      for (const auto& [name, tensor] : loader.loaded().tensors) held += tensor.bytes.size();
      if (sliced) {
        EXPECT_LT(held, 100U);
      } else {
        EXPECT_GT(held, 5 * kLayerSize * sizeof(float));
      }
    });
  }
}

TEST_P(SlicedRestoreTest, DamageInATensorThatStaysOnDiskIsFoundBeforeAStateIsTouched) {
  SaveNet(1, /*sliced=*/false, Trained);
  const Path file = Checkpoint(1) / DataFileName(0);
  std::string bytes = ReadFile(file);
  bytes.at(bytes.size() / 2) ^= 1;
  WriteFile(file, bytes);
  Run(3, [](Rank& rank) {
    const Net& net = Net::AddTo(rank.scaffold, /*sliced=*/true);
    EXPECT_THAT(rank.saver.Restore(), FailsWith(Code::kDataLoss, "do not match their checksum"));
    EXPECT_TRUE(net.Is(NetValues(0)));
  });
}

TEST_P(SlicedRestoreTest, ARankGetsItsOwnCopyBackOnlyOnTheSameNumberOfRanks) {
  const auto differing = [](int rank) { return NetValues(rank == 1 ? 50 : 9); };
  SaveNet(3, /*sliced=*/false, differing);
  ExpectRestore(3, /*sliced=*/true, differing);
  ExpectRestore(2, /*sliced=*/true, Trained);
}

TEST_P(SlicedRestoreTest, AnEvaluationOfAnotherRunReadsItsSlices) {
  SaveNet(2, /*sliced=*/false, Trained);
  ExpectOnRanks(3, [&](Job& job) {
    Scaffold scaffold(job);
    const Net& net = Net::AddTo(scaffold, /*sliced=*/true);
    PageBuffer buffer;
    EXPECT_OK(RestoreForEvaluation(job, scaffold.contents().saved,
                                   CheckpointReader::Open(*files_, Checkpoint(1)).value(),
                                   Checkpoint(1), buffer));
    EXPECT_TRUE(net.Is(Trained(job.rank())));
  });
}

}  // namespace
}  // namespace convoy::test
