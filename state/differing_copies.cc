#include "state/differing_copies.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/crc32c.h"
#include "core/internal/macros.h"
#include "state/messages.pb.h"

namespace convoy {
namespace {

using ChecksumsByName = std::map<std::string, uint32_t>;

struct Difference {
  int first_rank = 0;   // The lowest rank whose copy differs from the chief's.
  bool is_own = false;  // Whether this rank's copy differs from the chief's.
};

// Every rank calls it. Returns the tensors whose checksum differs from the chief's on some rank. If
// the ranks list different numbers of tensors, it returns none, and Snapshot::CheckAcrossRanks
// reports the mismatch.
absl::StatusOr<std::map<std::string, Difference>> CompareWithChief(Agreement& ranks,
                                                                   const ChecksumsByName& own) {
  constexpr const char* kComparing = "comparing the ranks' copies";
  wire::Checksums checksums;
  for (const auto& [name, checksum] : own) checksums.add_values(checksum);
  const int64_t digest = Crc32c(std::as_bytes(std::span(checksums.values().data(), own.size())));
  CONVOY_ASSIGN_OR_RETURN(const auto digests,
                          ranks.ExchangeNumbers(kComparing, absl::OkStatus(), digest));
  std::map<std::string, Difference> differences;
  if (std::ranges::count(digests, digest) == std::ssize(digests)) return differences;

  CONVOY_ASSIGN_OR_RETURN(const auto lists,
                          ranks.ExchangeMessages(kComparing, absl::OkStatus(), checksums));
  const auto is_as_long = [&](const auto& list) {
    return list.values_size() == checksums.values_size();
  };
  if (!std::ranges::all_of(lists, is_as_long)) return differences;
  int at = 0;
  for (const auto& [name, checksum] : own) {
    const auto differs = [&](const wire::Checksums& other) {
      return other.values(at) != lists.front().values(at);
    };
    if (const auto first = std::ranges::find_if(lists, differs); first != lists.end()) {
      differences[name] = {.first_rank = static_cast<int>(first - lists.begin()),
                           .is_own = differs(checksums)};
    }
    ++at;
  }
  return differences;
}

uint32_t ChecksumOf(const Snapshot& snapshot, const Snapshot::Entry& entry) {
  if (entry.checksum) return *entry.checksum;
  return Crc32c(entry.is_on_every_rank ? snapshot.bytes(entry) : entry.sums);
}

std::string DescribeCopies(const std::string& name, const Difference& difference) {
  return absl::StrCat("'", name, "' differs between ranks 0 and ", difference.first_rank,
                      ", although it is state that all ranks should share. ");
}

constexpr const char* kRemedyForCopies =
    "Compute it from reduced values, such as ReadMetric's, or save it as each rank's own, with "
    "AddPerRankVariable or WritePerRank.";

}  // namespace

absl::StatusOr<bool> DifferingCopies::FindMoreLargeOnes(Agreement& ranks,
                                                        const Snapshot& snapshot) {
  if (ranks.communicator().size() == 1) return false;
  ChecksumsByName checksums;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.checksum) checksums[entry.name] = *entry.checksum;
  }
  CONVOY_ASSIGN_OR_RETURN(const auto differences, CompareWithChief(ranks, checksums));
  for (const auto& [name, difference] : differences) large_ones_.insert(name);
  return !differences.empty();
}

absl::StatusOr<bool> DifferingCopies::WatchedOnesDiffer(Agreement& ranks,
                                                        const Snapshot& snapshot) {
  ChecksumsByName checksums;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.is_watched && !entry.sums.empty()) checksums[entry.name] = Crc32c(entry.sums);
  }
  CONVOY_ASSIGN_OR_RETURN(const auto differences, CompareWithChief(ranks, checksums));
  return !differences.empty();
}

absl::StatusOr<std::vector<TensorPart>> DifferingCopies::PartsToWrite(Agreement& ranks,
                                                                      const Snapshot& snapshot) {
  const int rank = ranks.communicator().rank();
  ChecksumsByName checksums;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (entry.kind != TensorKind::kReplicated || ranks.communicator().size() == 1) continue;
    checksums[entry.name] = ChecksumOf(snapshot, entry);
  }
  CONVOY_ASSIGN_OR_RETURN(const auto differences, CompareWithChief(ranks, checksums));

  std::vector<TensorPart> parts;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    TensorKind kind = entry.kind;
    if (const auto found = differences.find(entry.name); found != differences.end()) {
      const std::string problem = DescribeCopies(entry.name, found->second);
      if (!entry.is_on_every_rank) return absl::FailedPreconditionError(problem + kRemedyForCopies);
      if (rank == 0 && !entry.options.may_differ && !std::exchange(has_warned_, true)) {
        log_.Warning(absl::StrCat(problem, "Each rank's copy is saved, but a resume on another ",
                                  "number of ranks gives all the chief's. ", kRemedyForCopies));
      }
      if (found->second.is_own) kind = TensorKind::kPerRank;
    }
    if (kind == TensorKind::kReplicated && entry.writer != rank) continue;
    parts.push_back({.name = entry.name,
                     .kind = kind,
                     .spec = entry.spec,
                     .begin = entry.begin,
                     .bytes = snapshot.bytes(entry),
                     .must_be_finite = entry.options.must_be_finite});
  }
  return parts;
}

}  // namespace convoy
