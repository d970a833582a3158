// What to run, what to save, and how to start.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/session_manager/job.h"
#include "convoy/session_manager/op.h"
#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

class Scaffold;
class Session;
struct ScaffoldContents;

// How a session becomes ready. Every piece is optional.
struct Startup {
  // On the chief alone, in this order, when there is no checkpoint; so without collectives. The
  // other ranks then get the chief's replicated state.
  AnyOp init_op;
  Feeds init_feeds;
  std::function<absl::Status(Scaffold&, Session&)> init_fn;

  // Then on every rank, in this order, also after a restore. The two checks return the names of
  // what is not ready yet.
  Op<std::vector<std::string>> ready_for_local_init_op;
  AnyOp local_init_op;
  Op<std::vector<std::string>> ready_op;
};

namespace detail {

struct VariableMemory {
  std::function<TensorView()> view;
  std::function<void(size_t)> resize;  // If it takes the length that was saved.
  bool is_per_rank = false;
  WriteOptions options;
};

}  // namespace detail

// Every rank builds the same scaffold, on one thread, before it makes a session; while one is open
// the scaffold is frozen. A mistake here, such as a name used twice or an addition to a frozen
// scaffold, fails the job, so the next session or run reports it.
//
// The job must outlive the scaffold. The scaffold, and whatever its ops and states refer to, must
// outlive its sessions.
class Scaffold {
 public:
  explicit Scaffold(Job& job);
  Scaffold(const Scaffold&) = delete;
  Scaffold& operator=(const Scaffold&) = delete;
  ~Scaffold();

  // An op that calls `function` with the values of `inputs`, by const reference. The function
  // returns a T, a StatusOr<T>, a Status or nothing, and may throw. Threads may run it at the same
  // time. If it takes a Step& first, the op can run only as part of a step.
  template <typename Function, typename... Inputs>
  auto AddOp(std::string name, Function function, const Op<Inputs>&... inputs) {
    return Add(/*trains=*/false, std::move(name), std::move(function), inputs...);
  }

  // Likewise, but a run that computes it is a step: it advances the global step, and all ranks make
  // it. If the value is a scalar, the stock hooks take it for the loss.
  template <typename Function, typename... Inputs>
  auto AddTrainOp(std::string name, Function function, const Op<Inputs>&... inputs) {
    return Add(/*trains=*/true, std::move(name), std::move(function), inputs...);
  }

  template <typename T>
  Op<T> AddConstant(std::string name, T value) {
    return AddOp(std::move(name), [value = std::move(value)] { return value; });
  }

  // An op that must be fed.
  template <typename T>
  Op<T> AddPlaceholder(std::string name) {
    return AddOp(std::move(name), []() -> absl::StatusOr<T> {
      return absl::InvalidArgumentError("It is a placeholder. Feed it a value.");
    });
  }

  // Saved in every checkpoint, under `name`. State whose name begins with "optional/" may join or
  // leave a run. Where the checkpoint lacks it, its Reads return false, and then it starts
  // as in a fresh run: every rank gets the chief's replicated tensors.
  void AddState(std::string name, std::shared_ptr<State> state);
  // Likewise for what holds the same on every rank, and keeps its size: a number, or an array, span
  // or vector of them, or `ViewOf(tensor)`. See StateWriter::Write for ranks that differ.
  void AddVariable(std::string name, const TensorView& variable, const WriteOptions& options = {});
  template <typename T>
  void AddVariable(std::string name, std::vector<T>& variable, const WriteOptions& options = {}) {
    AddMemory(std::move(name), {.view = [&] { return TensorView(variable); }, .options = options});
  }
  // Likewise for what is each rank's own. A vector may change its length. A rank that the saving
  // job did not have keeps its first value.
  void AddPerRankVariable(std::string name, const TensorView& variable);
  template <typename T>
  void AddPerRankVariable(std::string name, std::vector<T>& variable) {
    AddMemory(std::move(name), {.view = [&] { return TensorView(variable); },
                                .resize = [&](size_t size) { variable.resize(size); },
                                .is_per_rank = true});
  }

  void AddStepListener(std::shared_ptr<StepListener> listener);

  Startup& startup() { return startup_; }
  Job& job() const { return job_; }

  // For the library.
  ScaffoldContents& contents() const { return *contents_; }

 private:
  template <typename Function, typename... Inputs>  // NOLINTNEXTLINE(*-value-param): it is moved.
  auto Add(bool trains, std::string name, Function function, const Op<Inputs>&... inputs) {
    constexpr bool kNeedsStep = !std::is_invocable_v<Function&, const Inputs&...>;
    auto call = [function = std::move(function)]([[maybe_unused]] Step* step,
                                                 const Inputs&... values) mutable {
      if constexpr (kNeedsStep) {
        return function(*step, values...);
      } else {
        return function(values...);
      }
    };
    using T = typename detail::ValueOf<
        std::invoke_result_t<decltype(call)&, Step*, const Inputs&...>>::type;
    auto compute = [call = std::move(call)](Step* step,
                                            std::span<const detail::Value* const> in) mutable {
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return detail::Compute<T>([&] { return call(step, in[I]->template As<Inputs>()...); });
      }(std::index_sequence_for<Inputs...>());
    };
    Op<T> op;
    Register({.name = std::move(name),
              .needs_step = kNeedsStep,
              .trains = trains,
              .compute = std::move(compute)},
             {inputs...}, op);
    return op;
  }

  void AddMemory(std::string name, detail::VariableMemory memory);
  void Register(detail::Node node, const std::vector<AnyOp>& inputs, AnyOp& handle);
  bool MayAdd(const std::string& what);
  void Refuse(const std::string& what, const std::string& why);

  Job& job_;
  const std::unique_ptr<ScaffoldContents> contents_;
  Startup startup_;
};

}  // namespace convoy
