#include "hooks/audit.h"

#include <bit>
#include <utility>

#include "absl/strings/numbers.h"
#include "core/internal/audit.h"
#include "core/internal/environment.h"

namespace convoy {
namespace {

class Audit final : public Hook {
 public:
  explicit Audit(std::shared_ptr<Saver> saver) : saver_(std::move(saver)) {
    active_ = absl::SimpleAtoi(FromEnvironment(kAuditStepVariable).value_or(""), &first_step_);
  }

  bool takes_checkpoints() const override { return true; }

  absl::Status SaveStep(HookContext& context) override {
    const int64_t since = context.global_step() - first_step_;
    const bool due = since == 0 || (since > 0 && std::has_single_bit(static_cast<uint64_t>(since)));
    return active_ && due ? saver_->Save(context.global_step()) : absl::OkStatus();
  }

 private:
  const std::shared_ptr<Saver> saver_;
  bool active_ = false;
  int64_t first_step_ = 0;
};

}  // namespace

bool RedirectForAudit(TrainingOptions& options) {
  const std::optional<std::string> directory = FromEnvironment(kAuditDirectoryVariable);
  if (!directory) return false;
  options.run_dir = *directory;
  options.save_every = {};
  options.checkpoints.keep_last = 0;
  options.extra_sinks.clear();  // An audit's runs are no experiments that a monitor should show.
  return true;
}

std::shared_ptr<Hook> AuditHook(std::shared_ptr<Saver> saver) {
  return std::make_shared<Audit>(std::move(saver));
}

}  // namespace convoy
