#include "convoy/testing/format_check.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"

namespace convoy::test {
namespace {

using detail::AnySample;
using SharedSource = std::shared_ptr<const detail::AnySource>;
using Describer = std::function<std::string(const void*)>;

template <typename... Parts>
absl::Status Fault(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

std::string Shown(const std::string& text) {
  constexpr size_t kMostShown = 60;
  return absl::StrCat("'", Printable(text.substr(0, kMostShown)),
                      text.size() > kMostShown ? "...'" : "'");
}

struct SeenSample {
  std::string text;
  uint64_t seed = 0;
};

// What a stream has given in one epoch.
struct SeenEpoch {
  std::vector<std::string> Texts() const {
    std::vector<std::string> texts;
    texts.reserve(samples.size());
    for (const SeenSample& sample : samples) texts.push_back(sample.text);
    return texts;
  }

  std::vector<SeenSample> samples;
  std::vector<Drawn<AnySample>> draws;
  bool has_ended = false;
};

// `how` says in what way `seen` was read. It should equal `expected` from sample `first` on.
absl::Status ExpectSameOrder(const SeenEpoch& seen, const SeenEpoch& expected, size_t first,
                             absl::string_view how, absl::string_view rule) {
  const auto rest = std::span(expected.samples).subspan(first);
  for (size_t i = 0; i < std::min(rest.size(), seen.samples.size()); ++i) {
    if (seen.samples[i].text != rest[i].text) {
      return Fault(how, ", sample ", first + i, " of the epoch is ", Shown(seen.samples[i].text),
                   " in place of ", Shown(rest[i].text), ". ", rule);
    }
    if (seen.samples[i].seed != rest[i].seed) {
      return Fault(how, ", the sample ", Shown(rest[i].text), " has another seed. ", rule);
    }
  }
  if (!(seen.has_ended && seen.samples.size() < rest.size()) &&
      !(expected.has_ended && seen.samples.size() > rest.size())) {
    return absl::OkStatus();
  }
  return Fault(how, ", the epoch has ", first + seen.samples.size(), " samples in place of ",
               expected.samples.size(), ". ", rule);
}

absl::Status ExpectSameSamples(std::vector<std::string> seen, std::vector<std::string> expected,
                               absl::string_view who) {
  std::ranges::sort(seen);
  std::ranges::sort(expected);
  std::vector<std::string> odd;
  std::ranges::set_difference(expected, seen, std::back_inserter(odd));
  if (!odd.empty()) return Fault(who, " loses the sample ", Shown(odd.front()), ".");
  std::ranges::set_difference(seen, expected, std::back_inserter(odd));
  if (!odd.empty()) return Fault(who, " has the sample ", Shown(odd.front()), " once too often.");
  return absl::OkStatus();
}

class FormatCheck {
 public:
  FormatCheck(const detail::AnyFormat& format, const Describer& describe,
              const FormatCheckOptions& options)
      : format_(format), describe_(describe), options_(options) {}

  absl::Status Run() const {
    CONVOY_ASSIGN_OR_RETURN(const Epochs plain, CheckOrder({.shuffle = false}));
    CONVOY_ASSIGN_OR_RETURN(const Epochs shuffled, CheckOrder({.shuffle = true}));
    CONVOY_RETURN_IF_ERROR(CheckEachSampleOnce(plain, shuffled));
    CONVOY_RETURN_IF_ERROR(CheckShuffles(plain, shuffled));
    CONVOY_RETURN_IF_ERROR(CheckSeeds(plain));
    CONVOY_RETURN_IF_ERROR(CheckSeeds(shuffled));
    return CheckDivision(plain.list.front());
  }

 private:
  static constexpr uint64_t kSeed = 20;

  // Two consecutive epochs of a stream, or only one if that has not ended.
  struct Epochs {
    SharedSource source;
    std::vector<SeenEpoch> list;
  };

  absl::Status DrawOnce(Stream<AnySample>& stream, int64_t count, SeenEpoch& epoch) const {
    absl::StatusOr<Drawn<AnySample>> drawn = stream.Draw(count);
    if (IsEndOfInput(drawn.status())) {
      return Fault(
          "Draw returned EndOfInput. To end an epoch, return fewer samples than were asked.");
    }
    CONVOY_RETURN_IF_ERROR(drawn.status());
    const int64_t size = std::ssize(drawn->samples);
    if (size > count) return Fault("Draw(", count, ") returned ", size, " samples.");
    if (size > 0 && drawn->after.empty()) return Fault("Draw returned samples without a bookmark.");
    for (const AnySample& sample : drawn->samples) {
      epoch.samples.push_back({describe_(sample.address), sample.seed});
    }
    epoch.draws.push_back(*std::move(drawn));
    epoch.has_ended = size < count;
    return absl::OkStatus();
  }

  // A pipeline maps a batch while the stream draws the next ones.
  absl::Status CheckStillValid(const SeenEpoch& epoch) const {
    auto seen = epoch.samples.begin();
    for (const Drawn<AnySample>& drawn : epoch.draws) {
      for (const AnySample& sample : drawn.samples) {
        const std::string& before = (seen++)->text;
        if (describe_(sample.address) == before) continue;
        return Fault("The sample ", Shown(before),
                     " changed when the stream went on. Keep its bytes "
                     "in the SampleMemory, or in Drawn::memory.");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Epochs> Read(const SharedSource& source, const StreamStart& start, int64_t count,
                              size_t epochs) const {
    CONVOY_ASSIGN_OR_RETURN(const auto stream, source->Open(start, stop_));
    Epochs read{.source = source};
    while (read.list.size() < epochs && (read.list.empty() || read.list.back().has_ended)) {
      SeenEpoch& epoch = read.list.emplace_back();
      while (!epoch.has_ended && std::ssize(epoch.samples) < options_.most_samples) {
        CONVOY_RETURN_IF_ERROR(DrawOnce(*stream, count, epoch));
      }
    }
    for (const SeenEpoch& epoch : read.list) CONVOY_RETURN_IF_ERROR(CheckStillValid(epoch));
    return read;
  }

  // Reads from a new source, as a new process would. `start` lies before sample `first`.
  absl::Status ExpectAgain(const SourceOptions& asked, const Epochs& expected,
                           const StreamStart& start, size_t first, int64_t count,
                           const std::string& how, absl::string_view rule) const {
    CONVOY_ASSIGN_OR_RETURN(const SharedSource source, format_(asked));
    if (source->fingerprint() != expected.source->fingerprint() ||
        source->fingerprint_of_content() != expected.source->fingerprint_of_content()) {
      return Fault(
          "Two sources of the same data have different fingerprints, so no run would resume.");
    }
    const absl::StatusOr<Epochs> read =
        Read(source, start, count, expected.list.size() - start.epoch);
    if (!read.ok()) return Prefix(how + ": ", read.status());
    for (size_t i = 0; i < read->list.size(); ++i) {
      CONVOY_RETURN_IF_ERROR(ExpectSameOrder(read->list[i], expected.list[start.epoch + i],
                                             i == 0 ? first : 0, how, rule));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Epochs> CheckOrder(const SourceOptions& asked) const {
    CONVOY_ASSIGN_OR_RETURN(const SharedSource source, format_(asked));
    CONVOY_ASSIGN_OR_RETURN(Epochs epochs,
                            Read(source, {.seed = kSeed}, /*count=*/1, /*epochs=*/2));
    CONVOY_RETURN_IF_ERROR(ExpectAgain(asked, epochs, {.seed = kSeed}, 0, 1, "In a second source",
                                       "The order may depend only on the seed and the epoch."));
    for (const int64_t count : {2, 7, 64}) {
      CONVOY_RETURN_IF_ERROR(ExpectAgain(asked, epochs, {.seed = kSeed}, 0, count,
                                         absl::StrCat("In batches of ", count),
                                         "The order must not depend on the counts."));
    }
    CONVOY_RETURN_IF_ERROR(CheckTwoStreams(epochs));
    for (int64_t epoch = 0; epoch < std::ssize(epochs.list); ++epoch) {
      CONVOY_RETURN_IF_ERROR(CheckResumes(asked, epochs, epoch));
    }
    return epochs;
  }

  absl::Status CheckTwoStreams(const Epochs& epochs) const {
    CONVOY_ASSIGN_OR_RETURN(const auto first, epochs.source->Open({.seed = kSeed}, stop_));
    CONVOY_ASSIGN_OR_RETURN(const auto second, epochs.source->Open({.seed = kSeed + 1}, stop_));
    SeenEpoch seen;
    SeenEpoch other;
    while (!seen.has_ended && std::ssize(seen.samples) < options_.most_samples) {
      CONVOY_RETURN_IF_ERROR(DrawOnce(*first, 3, seen));
      CONVOY_RETURN_IF_ERROR(DrawOnce(*second, 2, other));
    }
    return ExpectSameOrder(seen, epochs.list.front(), 0, "Beside a second stream",
                           "The streams of a source must share no position.");
  }

  absl::Status CheckResumes(const SourceOptions& asked, const Epochs& epochs, int64_t epoch) const {
    const SeenEpoch& seen = epochs.list[epoch];
    if (epoch > 0) {
      const Drawn<AnySample>& last = epochs.list[epoch - 1].draws.back();
      CONVOY_RETURN_IF_ERROR(
          ExpectAgain(asked, epochs, {.seed = kSeed, .epoch = epoch, .layout = last.layout}, 0, 5,
                      absl::StrCat("After a resume at the start of epoch ", epoch),
                      "Begin at StreamStart::epoch."));
    }
    // Each draw has one sample. The places include those after the first and after the last.
    const int64_t size = std::ssize(seen.samples);
    const int64_t places = std::min(size, options_.resumes);
    for (int64_t i = 0; i < places; ++i) {
      const int64_t place = (size - 1) * i / std::max<int64_t>(places - 1, 1);
      const Drawn<AnySample>& drawn = seen.draws[place];
      CONVOY_RETURN_IF_ERROR(ExpectAgain(
          asked, epochs,
          {.seed = kSeed, .epoch = epoch, .bookmark = drawn.after, .layout = drawn.layout},
          place + 1, 5, absl::StrCat("After a resume behind sample ", place, " of epoch ", epoch),
          "A bookmark, or a reader's offset and Seek, must lead to the very next sample."));
    }
    return absl::OkStatus();
  }

  absl::Status CheckEachSampleOnce(const Epochs& plain, const Epochs& shuffled) const {
    const SeenEpoch& all = plain.list.front();
    const int64_t size = std::ssize(all.samples);
    if (options_.samples &&
        (all.has_ended ? size != *options_.samples : size > *options_.samples)) {
      return Fault("An epoch has ", size, all.has_ended ? "" : " or more",
                   " samples, but the data has ", *options_.samples, ".");
    }
    if (size < 20) return Fault("An epoch has ", size, " samples. The check needs at least 20.");
    if (!all.has_ended) return absl::OkStatus();
    std::set<std::string> texts;
    for (const SeenSample& sample : all.samples) {
      if (texts.insert(sample.text).second) continue;
      return Fault("An epoch has the sample ", Shown(sample.text),
                   " twice. If the data has too, make `describe` tell the two apart.");
    }
    for (const SeenEpoch& epoch : shuffled.list) {
      CONVOY_RETURN_IF_ERROR(ExpectSameSamples(epoch.Texts(), all.Texts(), "A shuffled epoch"));
    }
    return absl::OkStatus();
  }

  absl::Status CheckShuffles(const Epochs& plain, const Epochs& shuffled) const {
    for (const Epochs* epochs : {&plain, &shuffled}) {
      CONVOY_ASSIGN_OR_RETURN(const Epochs reseeded,
                              Read(epochs->source, {.seed = kSeed + 1}, 1, 1));
      const auto check = [&](const SeenEpoch& other, const char* what) {
        const bool is_same = other.Texts() == epochs->list.front().Texts();
        if (is_same == (epochs == &plain)) return absl::OkStatus();
        return is_same ? Fault("With `shuffle`, another ", what, " gives the same order.")
                       : Fault("Without `shuffle`, another ", what, " gives another order.");
      };
      CONVOY_RETURN_IF_ERROR(check(reseeded.list.front(), "seed"));
      if (epochs->list.size() > 1) CONVOY_RETURN_IF_ERROR(check(epochs->list.back(), "epoch"));
    }
    if (plain.source->fingerprint() != shuffled.source->fingerprint()) return absl::OkStatus();
    return Fault(
        "The fingerprint ignores `shuffle`, so a bookmark could be used in another order.");
  }

  static absl::Status CheckSeeds(const Epochs& epochs) {
    std::set<uint64_t> seeds;
    for (const SeenEpoch& epoch : epochs.list) {
      for (const SeenSample& sample : epoch.samples) {
        if (seeds.insert(sample.seed).second) continue;
        return Fault(
            "The seed of the sample ", Shown(sample.text),
            " has been used before. Make it with SampleSeed, from the epoch and the sample.");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckDivision(const SeenEpoch& all) const {
    std::vector<std::string> texts;
    std::set<uint64_t> wholes;
    for (const int rank : {0, 1}) {
      const SourceOptions asked{.sharding = Sharding::kByFile, .rank = rank, .ranks = 2};
      if (absl::IsInvalidArgument(format_(asked).status())) return absl::OkStatus();
      CONVOY_ASSIGN_OR_RETURN(const Epochs own, CheckOrder(asked));
      std::ranges::copy(own.list.front().Texts(), std::back_inserter(texts));
      wholes.insert(own.source->fingerprint_of_whole());
    }
    if (wholes.size() > 1) return Fault("With kByFile, the ranks differ in fingerprint_of_whole.");
    if (!all.has_ended) return absl::OkStatus();
    return ExpectSameSamples(texts, all.Texts(), "The division by file between two ranks");
  }

  const detail::AnyFormat& format_;
  const Describer& describe_;
  const FormatCheckOptions options_;
  const std::atomic<bool> stop_ = false;
};

}  // namespace

absl::Status format_check_detail::CheckFormat(const detail::AnyFormat& format,
                                              const Describer& describe,
                                              const FormatCheckOptions& options) {
  if (options.most_samples < 20 || options.resumes < 2) {
    return absl::InvalidArgumentError("CheckFormat needs at least 20 samples and 2 resumes.");
  }
  return CatchExceptions([&] { return FormatCheck(format, describe, options).Run(); });
}

}  // namespace convoy::test
