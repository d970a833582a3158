#include "convoy/session_manager/saver.h"

#include <utility>

#include "core/internal/macros.h"
#include "session_manager/internal/scaffold_contents.h"
#include "state/internal/checkpointer.h"

namespace convoy {

Saver::Saver(Scaffold& scaffold, SaverOptions options)
    : checkpointer_(
          Checkpointer::Create(scaffold.job(), scaffold.contents().saved, std::move(options))),
      before_save_(scaffold.contents().before_save) {}

Saver::~Saver() = default;

const std::filesystem::path& Saver::run_dir() const { return checkpointer_->run_dir(); }
bool Saver::HasCheckpoint() const { return checkpointer_->HasCheckpoint(); }
absl::StatusOr<std::optional<int64_t>> Saver::Restore() { return checkpointer_->Restore(); }
absl::Status Saver::Save(int64_t step, std::optional<double> metric) {
  CONVOY_RETURN_IF_ERROR(before_save_->Run());
  return checkpointer_->Save(step, metric);
}
bool Saver::SaveRequested() { return checkpointer_->SaveRequested(); }
absl::Status Saver::Poll() { return checkpointer_->Poll(); }
absl::Status Saver::Wait() { return checkpointer_->Wait(); }
std::optional<int64_t> Saver::latest_step() const { return checkpointer_->latest_step(); }

}  // namespace convoy
