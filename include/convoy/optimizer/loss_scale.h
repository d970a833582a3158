// The options of dynamic loss scaling, which keeps float16 gradients from underflowing.
#pragma once

#include <cstdint>

namespace convoy {

// The loss is multiplied by a scale before the backward pass, and the update divides the gradients
// by it again. If a gradient overflows, all ranks skip the update and halve the scale. That is no
// error, and no guard hears of it, unless the scale is already down to 1.
//
// The scale is kept on the gradients' device, so the host never waits for it. It is saved in
// checkpoints, and logged as the metric "loss_scale". The options must be the same on every rank.
struct LossScaleOptions {
  // The scale with which a new run starts: a power of two, from 1 to 2^32.
  double initial = 65536;
  // The scale is doubled after this many updates in a row without an overflow.
  int64_t growth_interval = 2000;
};

}  // namespace convoy
