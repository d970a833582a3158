#include "collectives/hosts.h"

#include <algorithm>
#include <utility>

namespace convoy {

Hosts::Hosts(int rank, std::unique_ptr<Fabric> host, std::unique_ptr<Fabric> rail,
             RanksByHost ranks)
    : ranks_(std::move(ranks)), rails_(CountRails(ranks_)), host_(std::move(host)) {
  if (rail) rail_.emplace(std::move(rail));
  for (size_t h = 0; h < ranks_.size(); ++h) {
    job_size_ += static_cast<int>(ranks_[h].size());
    if (std::ranges::count(ranks_[h], rank) > 0) own_host_ = h;
  }
}

Task Hosts::AllReduce(Collective& collective, std::span<const Header> headers) {
  Weigh(headers);
  CutEvenly(collective);
  co_await host_.ReduceScatter(collective, by_rail_);
  if (rail_) co_await rail_->AllReduce(collective, by_host_.bytes);
  co_await host_.AllGather(by_rail_);
}

Task Hosts::ReduceScatter(Collective& collective, std::span<const Header> headers) {
  Weigh(headers);
  CutIntoSlices(collective);
  co_await host_.ReduceScatter(collective, by_rail_);
  if (rail_) co_await rail_->ReduceScatter(collective, by_host_);
  if (host_.size() > rails_) co_await host_.AllGather(hosts_own_by_rail_);
}

Task Hosts::AllGather(const Collective& collective) {
  CutIntoSlices(collective);
  if (host_.size() > rails_) co_await host_.AllGather(hosts_own_by_rank_);
  if (rail_) co_await rail_->AllGather(by_host_);
  co_await host_.AllGather(by_rail_);
}

// Sets the weights for a mean. A host's weight is the sum of its ranks' weights.
void Hosts::Weigh(std::span<const Header> headers) {
  const auto weight_of = [headers](int rank) { return headers[rank].weight; };
  std::ranges::transform(ranks_[own_host_], host_.weights().begin(), weight_of);
  for (size_t h = 0; rail_ && h < ranks_.size(); ++h) {
    double& total = rail_->weights()[h] = 0;
    for (const int rank : ranks_[h]) total += weight_of(rank);
  }
}

void Hosts::CutEvenly(const Collective& collective) {
  const size_t element = DTypeBits(collective.header.signature.dtype) / 8;
  by_rail_.bytes = collective.whole;
  by_rail_.sizes.assign(host_.size(), 0);
  by_host_.Clear();
  for (int rail = 0; rail < rails_; ++rail) {
    const RankSlice part = RankSlice::Of(collective.whole.size() / element, rail, rails_);
    by_rail_.sizes[rail] = part.count * element;
    if (rail != host_.rank()) continue;
    collective.whole.ForEach(part.first * element, part.count * element,
                             [&](auto piece, size_t) { by_host_.bytes.Append(piece); });
  }
}

// A rank's slices travel on the rail whose number is its local rank modulo the number of rails.
// That is the rank's own rail, if it has one.
void Hosts::CutIntoSlices(const Collective& collective) {
  const DType dtype = collective.header.signature.dtype;
  const auto add = [&](Parts& parts, size_t host, int rail) {
    for (size_t i = rail; rail < rails_ && i < ranks_[host].size(); i += rails_) {
      parts.AppendSlices(collective.whole, dtype, ranks_[host][i], job_size_);
    }
  };
  for (Parts* parts : {&by_rail_, &by_host_, &hosts_own_by_rail_, &hosts_own_by_rank_}) {
    parts->Clear();
  }
  for (size_t h = 0; rail_ && h < ranks_.size(); ++h) {
    by_host_.BeginPart();
    add(by_host_, h, host_.rank());
  }
  for (int local = 0; local < host_.size(); ++local) {
    by_rail_.BeginPart();
    for (size_t h = 0; h < ranks_.size(); ++h) add(by_rail_, h, local);
    if (host_.size() == rails_) continue;
    hosts_own_by_rail_.BeginPart();
    add(hosts_own_by_rail_, own_host_, local);
    hosts_own_by_rank_.BeginPart();
    hosts_own_by_rank_.AppendSlices(collective.whole, dtype, ranks_[own_host_][local], job_size_);
  }
}

}  // namespace convoy
