// Saves and restores libtorch's learning-rate schedulers, whose state is not public.
#include <torch/optim/schedulers/lr_scheduler.h>

#include <string>
#include <utility>

#include "convoy/torch/data_parallel.h"
#include "convoy/torch/state.h"

#if __has_include(<torch/optim/schedulers/reduce_on_plateau_scheduler.h>)
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#define CONVOY_HAS_PLATEAU_SCHEDULER
#endif

namespace convoy {
namespace {

// The count is protected, but a subclass may name it.
struct SchedulerAccess : torch::optim::LRScheduler {
  static constexpr auto kCount = &SchedulerAccess::step_count_;
};

}  // namespace

void AddScheduler(Scaffold& scaffold, torch::optim::LRScheduler& scheduler, std::string name) {
  scaffold.AddState(std::move(name), StateOf({{"step_count", scheduler.*SchedulerAccess::kCount}}));
}

#ifdef CONVOY_HAS_PLATEAU_SCHEDULER
namespace {

using Plateau = torch::optim::ReduceLROnPlateauScheduler;

std::shared_ptr<State> StateOfPlateau(Plateau& scheduler);

// The scheduler's members are private. C++ does not check access in an explicit template
// instantiation, so one can name them, and the template's friend function exposes them.
template <auto kBest, auto kBadEpochs, auto kCooldown, auto kEpoch>
struct PlateauAccess {
  friend std::shared_ptr<State> StateOfPlateau(Plateau& scheduler) {
    return StateOf({{"best", scheduler.*kBest},
                    {"num_bad_epochs", scheduler.*kBadEpochs},
                    {"cooldown_counter", scheduler.*kCooldown},
                    {"last_epoch", scheduler.*kEpoch}});
  }
};
template struct PlateauAccess<&Plateau::best, &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                              &Plateau::last_epoch>;

}  // namespace

void AddScheduler(Scaffold& scaffold, torch::optim::ReduceLROnPlateauScheduler& scheduler,
                  std::string name) {
  scaffold.AddState(std::move(name), StateOfPlateau(scheduler));
}
#endif

}  // namespace convoy
