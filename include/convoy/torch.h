// The one header that a libtorch program needs: convoy/convoy.h and the libtorch adapter. Link to
// convoy::torch. It does not include <torch/torch.h>.
#pragma once

// IWYU pragma: begin_exports
#include "convoy/convoy.h"
#include "convoy/torch/autocast.h"
#include "convoy/torch/block.h"
#include "convoy/torch/data_parallel.h"
#include "convoy/torch/dataset_pipeline.h"
#include "convoy/torch/exported_model.h"
#include "convoy/torch/memory.h"
#include "convoy/torch/modules.h"
#include "convoy/torch/parts.h"
#include "convoy/torch/private_randomness.h"
#include "convoy/torch/state.h"
#include "convoy/torch/to_device.h"
#include "convoy/torch/weight_snapshot.h"
// IWYU pragma: end_exports
