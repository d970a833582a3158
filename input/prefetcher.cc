#include "input/prefetcher.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/mix.h"
#include "core/internal/random_scope.h"

namespace convoy {
namespace {

// Refuses the faults of a source that would otherwise lose or repeat samples without a word.
absl::Status CheckDraw(const absl::StatusOr<AnyDrawn>& drawn, int64_t count) {
  if (!drawn.ok()) {
    if (!IsEndOfInput(drawn.status())) return absl::OkStatus();
    return absl::InternalError(
        "The source returned EndOfInput. To end an epoch, return fewer samples than were asked.");
  }
  if (std::ssize(drawn->samples) > count) {
    return absl::InternalError(absl::StrCat("The source returned ", drawn->samples.size(),
                                            " samples, but may return at most ", count, "."));
  }
  if (!drawn->samples.empty() && drawn->after.empty()) {
    return absl::InternalError("The source returned samples without a bookmark. Set Drawn::after.");
  }
  return absl::OkStatus();
}

}  // namespace

Prefetcher::Prefetcher(Plan plan) : plan_(std::move(plan)), epoch_(plan_.start.epoch) {
  const size_t ready = (int64_t{plan_.prefetch} + plan_.lanes - 1) / plan_.lanes;
  for (int lane = 0; lane < plan_.lanes; ++lane) {
    lanes_.push_back({std::make_shared<Queue<Item>>(QueueOptions{.capacity = ready}),
                      std::make_shared<Queue<Item>>(QueueOptions{.capacity = ready})});
  }
}

absl::Status Prefetcher::Start(const std::shared_ptr<Prefetcher>& self, Session& session,
                               Coordinator& coordinator, const AnyOp& read,
                               const std::vector<AnyOp>& maps) {
  coordinator.OnStop([self](const absl::Status&) { self->Cancel(); });
  const auto start = [&](const AnyOp& op, std::shared_ptr<QueueBase> queue) {
    return QueueRunner(op.name(), std::move(queue), {op})
        .Start(session.shared_from_this(), coordinator);
  };
  CONVOY_RETURN_IF_ERROR(start(read, self->lanes_.front().drawn));
  for (size_t lane = 0; lane < maps.size(); ++lane) {
    CONVOY_RETURN_IF_ERROR(start(maps[lane], self->lanes_[lane].mapped));
  }
  return absl::OkStatus();
}

void Prefetcher::Cancel() {
  cancelled_ = true;
  for (const Lane& lane : lanes_) {
    lane.drawn->Cancel();
    lane.mapped->Cancel();
  }
}

absl::StatusOr<AnyDrawn> Prefetcher::Draw() {
  if (!stream_) {
    CONVOY_ASSIGN_OR_RETURN(stream_, plan_.source->Open(plan_.start, cancelled_));
  }
  return stream_->Draw(plan_.batch);
}

absl::Status Prefetcher::Read() {
  if (plan_.start.epochs && epoch_ >= *plan_.start.epochs) return EndLanes();
  absl::StatusOr<AnyDrawn> drawn = CatchExceptions([this] { return Draw(); });
  if (absl::Status fault = CheckDraw(drawn, plan_.batch); !fault.ok()) drawn = std::move(fault);
  if (cancelled_) return EndLanes();
  if (!drawn.ok()) {
    Deal({.kind = Item::Kind::kReadError, .error = Failure::From(drawn.status())}).IgnoreError();
    return EndLanes();
  }

  const int64_t size = std::ssize(drawn->samples);
  Item end{.kind = Item::Kind::kEndOfEpoch};
  if (size == plan_.batch || (size > 0 && plan_.keep_short_batch)) {
    CONVOY_RETURN_IF_ERROR(Deal({.size = size, .drawn = *std::move(drawn)}));
    if (size == plan_.batch) return absl::OkStatus();
  } else {
    end.size = size;
    end.drawn.damage = drawn->damage;
  }
  ++epoch_;
  return Deal(std::move(end));
}

absl::Status Prefetcher::Deal(Item item) {
  const bool is_open = lanes_[dealt_++ % lanes_.size()].drawn->Enqueue(std::move(item)).ok();
  return is_open ? absl::OkStatus() : EndLanes();
}

absl::Status Prefetcher::EndLanes() {
  stream_.reset();
  for (const Lane& lane : lanes_) lane.drawn->Close();
  return EndOfInput();
}

absl::Status Prefetcher::MapShares(Item& item, const detail::Batches::Map& map) const {
  for (int i = 0; i < plan_.parts.count; ++i) {
    const Share own = Share::Of(item.size, plan_.parts.At(i), plan_.parts.all);
    const auto share = std::span(item.drawn.samples).subspan(own.first, own.size);
    uint64_t seed = 0;
    for (const detail::AnySample& sample : share) seed = Mix(seed, sample.seed);
    const std::shared_ptr<void> scope = EnterRandomScope(seed);
    CONVOY_ASSIGN_OR_RETURN(item.batches.emplace_back(), map(share));
  }
  return absl::OkStatus();
}

absl::Status Prefetcher::Map(size_t lane, const detail::Batches::Map& map) {
  CONVOY_ASSIGN_OR_RETURN(Item item, lanes_[lane].drawn->Dequeue());
  if (item.kind == Item::Kind::kBatch) {
    const absl::Status mapped = CatchExceptions([&] { return MapShares(item, map); });
    if (IsEndOfInput(mapped)) {
      // Passing EndOfInput on would end the run as if it had trained on all the data.
      item.error = Failure::From(absl::OutOfRangeError(
          "The map came to an end of input. Only the source may end a pipeline, so catch that."));
    } else if (!mapped.ok()) {
      item.error = Failure::From(mapped);
    }
  }
  item.drawn.samples = std::vector<detail::AnySample>();
  item.drawn.memory.clear();
  return lanes_[lane].mapped->Enqueue(std::move(item));
}

absl::StatusOr<int64_t> Prefetcher::Count(int64_t pass, const Bookmark& bookmark,
                                          const Layout& layout) const {
  const StreamStart start{plan_.start.seed, pass, bookmark, layout, /*epochs=*/pass + 1};
  CONVOY_ASSIGN_OR_RETURN(const auto stream, plan_.source->Open(start, cancelled_));
  for (int64_t count = 0;; count += plan_.batch) {
    CONVOY_ASSIGN_OR_RETURN(const AnyDrawn drawn, stream->Draw(plan_.batch));
    if (std::ssize(drawn.samples) < plan_.batch) return count + std::ssize(drawn.samples);
  }
}

absl::StatusOr<Item> Prefetcher::Take() {
  absl::StatusOr<Item> item = lanes_[taken_ % lanes_.size()].mapped->Dequeue();
  if (item.ok()) ++taken_;
  return item;
}

}  // namespace convoy
