// FinishPartTree for gradients on a GPU. NCCL only moves them, and adds nothing.
#include <algorithm>

#include "collectives/gpu/flat_exchange.h"
#include "collectives/internal/part_tree.h"
#include "convoy/core/status.h"
#include "core/internal/finite.h"

namespace convoy {

// The buffer has one region that is sent, followed by one that receives for each round.
Task FlatExchange::FinishPartTree(const Collective& collective) {
  const PartPlan& plan = *collective.part_plan;
  const DType dtype = collective.header.signature.dtype;
  const auto element = static_cast<uint8_t>(DTypeBits(dtype) / 8);
  const size_t longest_segment = kBufferBytes / (plan.most_blocks + 1) / element / ranks_;
  std::vector<std::vector<Chunk>> blocks;
  blocks.reserve(collective.blocks.size());
  for (const Segments& block : collective.blocks) {
    blocks.push_back(CutIntoChunks(block, element, ranks_, longest_segment));
  }

  for (size_t c = 0; c < blocks.front().size(); ++c) {
    const Chunk& chunk = blocks.front()[c];
    const size_t segment_bytes = size_t{chunk.segment} * element;
    FlatMove move{.flat = buffer_,
                  .segment = chunk.segment,
                  .ranks = static_cast<uint32_t>(ranks_),
                  .copied_bytes = element};
    std::vector<std::byte*> values(plan.first_block.back());
    for (int b = 0; b < plan.most_blocks; ++b) {
      if (b < plan.CountBlocks(rank_)) Pack(move, blocks[b][c].pieces);
      std::byte* const received = buffer_ + (segment_bytes * ranks_ * (b + 1));
      const NcclCall exchange{NcclCall::Kind::kAllToAll, buffer_, received, segment_bytes};
      co_await Call(exchange);
      for (int r = 0; r < ranks_; ++r) {
        if (b < plan.CountBlocks(r))
          values[plan.first_block[r] + b] = received + (r * segment_bytes);
      }
    }

    std::vector<BlendPiece> pieces;
    for (size_t m = 0; m < plan.merges.size(); ++m) {
      const PartPlan::Merge& merge = plan.merges[m];
      pieces.push_back(
          merge.Piece(values[merge.left], values[merge.left], values[merge.right], chunk.segment));
      if (m + 1 < plan.merges.size() && plan.merges[m + 1].height == merge.height) continue;
      ThrowIfFailed(gpu_.Blend(FloatTypeOf(dtype), pieces, stream_));
      pieces.clear();
    }
    move.flat = values[plan.merges.back().left];
    move.first_rank = rank_;
    move.ranks = 1;
    Unpack(move, chunk.pieces);
  }
}

}  // namespace convoy
