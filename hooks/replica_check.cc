#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "convoy/hooks/guards.h"
#include "core/crc32c.h"
#include "core/errors.h"
#include "core/macros.h"
#include "session_manager/gpu_copies.h"
#include "session_manager/internals.h"
#include "session_manager/snapshot.h"

namespace convoy {
namespace {

// Makes a list of "CHECKSUM NAME" for the replicated tensors, each ended by a NUL.
class Checksums final : public StateWriter {
 public:
  static absl::StatusOr<std::string> Of(const Scaffold& scaffold) {
    Checksums checksums(scaffold.job().communicator());
    for (const auto& [name, state] : StatesOf(scaffold)) {
      checksums.state_ = name;
      CONVOY_RETURN_IF_ERROR(state->Save(checksums));
      CONVOY_RETURN_IF_ERROR(checksums.status_);
      scaffold.job().Progress();
    }
    return checksums.list_;
  }

  void Write(absl::string_view name, const ConstTensorView& tensor,
             const WriteOptions& options) override {
    if (options.may_differ) return;
    std::vector<std::byte> copy(tensor.gpu() ? tensor.bytes().size() : 0);
    if (tensor.gpu()) status_.Update(CopyToHost(ranks_, tensor, copy.data()));
    absl::StrAppend(&list_, Crc32c(tensor.gpu() ? copy : tensor.bytes()), " ",
                    JoinNames(state_, name));
    list_.push_back('\0');
  }
  void WriteShard(absl::string_view /*name*/, const ConstTensorView& /*part*/,
                  const Shard& /*shard*/, const WriteOptions& /*options*/) override {}
  void WritePerRank(absl::string_view /*name*/, const ConstTensorView& /*tensor*/) override {}

 private:
  explicit Checksums(const Communicator& ranks) : ranks_(ranks) {}

  const Communicator& ranks_;
  absl::Status status_;
  std::string state_;
  std::string list_;
};

// Such as "'model/bias' differs on rank 2 from rank 0 and 2 more".
std::string DescribeDifference(const std::vector<std::string>& lists) {
  std::vector<std::string> names;  // In the order of saving, so that a model comes first.
  std::map<std::string, std::vector<std::string>> by_name;
  for (size_t rank = 0; rank < lists.size(); ++rank) {
    for (const absl::string_view entry : absl::StrSplit(lists[rank], '\0', absl::SkipEmpty())) {
      const size_t space = entry.find(' ');
      const auto [at, is_new] = by_name.try_emplace(std::string(entry.substr(space + 1)));
      if (is_new) names.push_back(at->first);
      at->second.resize(lists.size());
      at->second[rank] = std::string(entry.substr(0, space));
    }
  }
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::count(by_name[name], by_name[name].front()) == std::ssize(lists);
  });
  if (names.empty()) return "the ranks save their tensors in different orders";

  const std::vector<std::string>& checksums = by_name[names.front()];
  const auto votes = [&](const std::string& checksum) {
    return std::ranges::count(checksums, checksum);
  };
  const auto usual = std::ranges::max_element(checksums, {}, votes);
  std::vector<size_t> odd;
  for (size_t rank = 0; rank < checksums.size(); ++rank) {
    if (checksums[rank] != *usual) odd.push_back(rank);
  }
  std::string text = absl::StrCat("'", names.front(), "' on rank", odd.size() > 1 ? "s " : " ",
                                  absl::StrJoin(odd, ", "), " differs from that on rank ",
                                  usual - checksums.begin());
  if (votes(*usual) > 1) absl::StrAppend(&text, " and ", votes(*usual) - 1, " more");
  if (names.size() > 1) absl::StrAppend(&text, " (", names.size(), " tensors differ in all)");
  return text;
}

class ReplicaCheck final : public Hook {
 public:
  explicit ReplicaCheck(Every every) : trigger_(every) {}

  absl::Status Begin(Scaffold& scaffold) override {
    scaffold_ = &scaffold;
    return trigger_.Check();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    if (run.job().size() == 1 || !trigger_.Due(run)) return absl::OkStatus();
    Communicator& ranks = run.job().communicator();
    CONVOY_ASSIGN_OR_RETURN(const std::string list, Checksums::Of(*scaffold_));
    const uint32_t own = Crc32c(std::as_bytes(std::span(list)));
    std::vector<uint32_t> all(ranks.size());
    CONVOY_RETURN_IF_ERROR(ranks.AllGather(own, all).Wait());
    if (std::ranges::count(all, own) == ranks.size()) return absl::OkStatus();

    CONVOY_ASSIGN_OR_RETURN(const auto lists, ranks.AllGatherStrings(list));
    return MarkLocated(absl::InternalError(absl::StrCat(
        "The replicas have diverged by step ", run.global_step(), ": ", DescribeDifference(lists),
        ". Look for an update that depends on the rank, or for faulty hardware.")));
  }

 private:
  Trigger trigger_;
  const Scaffold* scaffold_ = nullptr;
};

}  // namespace

std::shared_ptr<Hook> ReplicaCheckHook(Every every) {
  return std::make_shared<ReplicaCheck>(every);
}

}  // namespace convoy
