// The flags of the programs that wrap their model's layers in blocks.
#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}  // namespace CLI

namespace convoy::program {

struct CommonFlags;

// The first three are the BlockOptions of the same names.
struct BlockFlags {
  bool shard = false;
  bool recompute = false;
  bool replicate_on_hosts = false;
  // Whether BlockOptions::dtype is that of the program's autocast. Unlike the others, it changes
  // the results, since the blocks' inputs and their norms' weights are then rounded too.
  bool gather_16 = false;
};

// Adds --shard, --recompute and --gather-16 to the app of a FlagParser. The flags must outlive it,
// and `blocks` holds the defaults.
void AddBlockFlags(CLI::App& app, CommonFlags& common, BlockFlags& blocks);

}  // namespace convoy::program
