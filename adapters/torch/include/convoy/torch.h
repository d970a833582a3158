// All that a libtorch program needs of convoy. It does not include <torch/torch.h>.
#pragma once

// IWYU pragma: begin_exports
#include "convoy/core/version.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/input/example.h"
#include "convoy/input/fingerprint.h"
#include "convoy/input/sampler.h"
#include "convoy/session_manager/warm_start.h"
#include "convoy/torch/data_parallel.h"
#include "convoy/torch/dataset_pipeline.h"
#include "convoy/torch/modules.h"
#include "convoy/torch/private_randomness.h"
#include "convoy/torch/state.h"
#include "convoy/torch/weight_snapshot.h"
// IWYU pragma: end_exports
