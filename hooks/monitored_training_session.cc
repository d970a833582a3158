#include "convoy/hooks/monitored_training_session.h"

#include <utility>

#include "hooks/audit.h"

namespace convoy {

absl::StatusOr<RecoverableSession> MonitoredTrainingSession(Scaffold& scaffold,
                                                            TrainingOptions options) {
  const bool audited = RedirectForAudit(options);
  SessionOptions session{.queue_runners = std::move(options.queue_runners),
                         .manager = {.max_wait = options.max_wait},
                         .grace_period = options.grace_period};
  Hooks& hooks = session.hooks;
  if (scaffold.job().is_chief()) hooks = std::move(options.chief_only_hooks);
  if (options.on_non_finite) hooks.push_back(NanGuardHook(*options.on_non_finite));
  if (options.last_step) hooks.push_back(StopAtStepHook(*options.last_step));
  if (options.show_progress) hooks.push_back(ProgressHook(options.last_step));
  if (!options.run_dir.empty()) {
    options.checkpoints.run_dir = options.run_dir;
    session.manager.saver = std::make_shared<Saver>(scaffold, std::move(options.checkpoints));
    hooks.push_back(CheckpointSaverHook(session.manager.saver, options.save_every));
    if (audited) hooks.push_back(AuditHook(session.manager.saver));
  }
  hooks.insert(hooks.end(), options.hooks.begin(), options.hooks.end());
  return RecoverableSession::Create(scaffold, std::move(session), options.recovery);
}

}  // namespace convoy
