// What the bits of a run depend on besides its state and its ranks.
#pragma once

#include <map>
#include <string>

namespace convoy {

class Scaffold;

// In words, by name: the scaffold's own settings and, in a job on GPUs, NCCL's version and those of
// its variables that decide the order in which it adds. A checkpoint records the chief's, and a
// resume warns of those that have changed.
std::map<std::string, std::string> RoundingSettings(Scaffold& scaffold);

}  // namespace convoy
