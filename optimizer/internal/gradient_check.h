// The first half of an update: finds out whether the averaged gradients are finite, how much to
// clip them, and what the loss scale must be next.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/internal/readback.h"
#include "convoy/optimizer/loss_scale.h"
#include "convoy/session_manager/scaffold.h"
#include "optimizer/internal/kernels.h"

namespace convoy {

// Returns InvalidArgument unless `max_norm` is above 0.
absl::Status CheckMaxNorm(double max_norm);

// The verdict stays on the gradients' device, where the update reads it. The host gets a copy, for
// which it waits only if someone asks. All ranks get the same verdict. As a State, this saves the
// loss scale. Only the thread that runs the steps may use it.
class GradientCheck final : public State {
 public:
  struct Options {
    // The names of the parameters, beginning with the one that is nearest to the loss.
    std::vector<std::string> names;
    bool is_sharded = false;  // Whether each rank has only a slice of each gradient.
    // Whether Run always comes right after the averaging. If the program's own code runs in
    // between, a rank may run out of input there, and so sharded gradients need a round of headers.
    bool follows_sync = false;
    // Whether the norm must not depend on the slices. The gradients must then be row-major.
    bool is_exact = false;
    std::optional<double> max_norm;
    std::optional<LossScaleOptions> loss_scale;
  };

  struct Gradient {
    size_t index = 0;  // Its index in Options::names.
    Memory memory;     // The gradient or this rank's slice of it, which may be empty.
  };

  // What the averaging of the gradients has found already. It must be the same on every rank.
  enum class Known : uint8_t { kNothing, kFinite, kNotFinite };
  static Known KnownOf(bool was_checked, bool finite) {
    if (!finite) return Known::kNotFinite;
    return was_checked ? Known::kFinite : Known::kNothing;
  }

  static absl::StatusOr<std::shared_ptr<GradientCheck>> Create(std::shared_ptr<Kernels> kernels,
                                                               Job& job, Options options);
  // Adds the loss scale to the scaffold's state, if there is one.
  static void AddTo(Scaffold& scaffold, const std::string& model,
                    const std::shared_ptr<GradientCheck>& check);

  // Makes the verdict, logs the norm and the loss scale, and tells `step` how to learn whether the
  // gradients are finite. Every rank calls it, for the same gradients. `own_bad` names a gradient
  // that was not finite on this rank before it was averaged, if one is known.
  absl::Status Run(Step& step, std::span<const Gradient> gradients, Known known,
                   const std::string& own_bad = "");

  // How often Run has been called.
  int64_t runs() const { return runs_; }
  // The latest verdict on its device, and its copy for the host.
  const GradientVerdict* verdict() const { return verdict_; }
  const Readback& copy() const { return copy_; }

  bool scales_loss() const { return options_.loss_scale.has_value(); }
  // The factor for the next backward pass, as one 32-bit float on the gradients' device.
  TensorView loss_scale() const;

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  GradientCheck(std::shared_ptr<Kernels> kernels, Options options);

  absl::Status Measure(Step& step, std::span<const Gradient> gradients);
  void Log(Step& step) const;
  TensorView good_steps() const;

  const std::shared_ptr<Kernels> kernels_;
  const Options options_;
  // This is shared with the steps that have yet to learn their verdict.
  const std::shared_ptr<const std::vector<std::string>> names_;

  std::shared_ptr<std::byte> memory_;  // Holds the verdict, any exact sum, and `measured_`.
  GradientVerdict* verdict_ = nullptr;
  ExactSum* exact_ = nullptr;
  std::span<double> measured_;
  std::vector<MeasuredPiece> pieces_;
  Readback copy_;
  int64_t runs_ = 0;
};

}  // namespace convoy
