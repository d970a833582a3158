// The description of a training program: the ops to run, the state to save, and how to initialize
// it.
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

// How a session initializes its state. Every field is optional, and they are used in this order.
struct Startup {
  // An op that initializes the state when there is no checkpoint. It runs on the chief alone, so it
  // cannot use collectives. The other ranks then receive the chief's replicated state.
  AnyOp init_op;
  // The feeds with which `init_op` is run.
  Feeds init_feeds;
  // A function that is called after `init_op`, such as the result of WarmStartFrom. It too runs on
  // the chief alone, and only when there is no checkpoint.
  std::function<absl::Status(Scaffold&, Session&)> init_fn;

  // A check that every rank runs before `local_init_op`. It returns the names of whatever is not
  // ready yet. Any name is an error on the chief, and makes a worker wait and retry.
  Op<std::vector<std::string>> ready_for_local_init_op;
  // An op that every rank runs after the state has been initialized or restored.
  AnyOp local_init_op;
  // A last check that every rank runs. It returns the names of whatever is not ready yet. Any name
  // is an error on the chief, and makes a worker wait and retry.
  Op<std::vector<std::string>> ready_op;
};

// Options of a Scaffold. They must be the same on every rank.
struct ScaffoldOptions {
  static constexpr int kMostParts = 1 << 16;

  // The number of parts, or micro-batches, into which every global batch is cut. The ranks divide
  // the parts among them, and compute them in the loop of DataParallel::Parts. The run's bits then
  // depend on this number, and not on the number of ranks, which must not be larger. Each rank
  // computes with one thread, unless the program, OMP_NUM_THREADS or the resumed run has a number.
  //
  // With 0, each rank's share of a batch is one part.
  int parts = 0;
};

namespace detail {

// How a variable of the scaffold is read and written.
struct VariableMemory {
  std::function<TensorView()> view;
  std::function<void(size_t)> resize;  // Set if a restore may change the variable's length.
  bool is_per_rank = false;
  WriteOptions options;
};

}  // namespace detail

// Collects the ops that a session can run and the state that checkpoints hold.
//
// Every rank builds the same scaffold, on one thread, before it creates a session. While a session
// is open the scaffold is frozen. A mistake, such as using a name twice or adding to a frozen
// scaffold, fails the job, and the next session or run returns the error.
//
// The job must outlive the scaffold. The scaffold, and whatever its ops and states refer to, must
// outlive its sessions.
class Scaffold {
 public:
  explicit Scaffold(Job& job, const ScaffoldOptions& options = {});
  Scaffold(const Scaffold&) = delete;
  Scaffold& operator=(const Scaffold&) = delete;
  ~Scaffold();

  // Adds an op that calls `function` with the values of `inputs`, by const reference, and returns
  // its `Op<T>`. The function returns a T, a StatusOr<T>, a Status or nothing, and may throw.
  // Several threads may run it at once. If its first parameter is a Step&, the op can run only in a
  // step.
  template <typename Function, typename... Inputs>
  auto AddOp(std::string name, Function function, const Op<Inputs>&... inputs) {
    return Add(/*trains=*/false, std::move(name), std::move(function), inputs...);
  }

  // Adds a training op, with the same arguments as AddOp. A run that computes a training op is a
  // step: it advances the global step, and every rank must run it. If the op's value is a scalar,
  // the stock hooks treat it as the loss.
  template <typename Function, typename... Inputs>
  auto AddTrainOp(std::string name, Function function, const Op<Inputs>&... inputs) {
    return Add(/*trains=*/true, std::move(name), std::move(function), inputs...);
  }

  // Adds an op whose value is `value`, unless a run feeds it another.
  template <typename T>
  Op<T> AddConstant(std::string name, T value) {
    return AddOp(std::move(name), [value = std::move(value)] { return value; });
  }

  // Adds an op that has no value of its own. A run that needs it must feed it.
  template <typename T>
  Op<T> AddPlaceholder(std::string name) {
    return AddOp(std::move(name), []() -> absl::StatusOr<T> {
      return absl::InvalidArgumentError("It is a placeholder. Feed it a value.");
    });
  }

  // Saves `state` in every checkpoint, under `name`. State whose name begins with "optional/" may
  // be added to or removed from an existing run. If the checkpoint lacks it, its reads return
  // false, and it then starts as in a fresh run: every rank gets the chief's replicated tensors.
  void AddState(std::string name, std::shared_ptr<State> state);
  // Saves a replicated variable of fixed size in every checkpoint: a number, an array or span of
  // numbers, or `ViewOf(tensor)`. The memory must outlive the scaffold's sessions.
  // StateWriter::Write says what happens if the ranks' values differ.
  void AddVariable(std::string name, const TensorView& variable, const WriteOptions& options = {});
  // Saves a replicated vector of numbers in every checkpoint. Its length must not change.
  template <typename T>
  void AddVariable(std::string name, std::vector<T>& variable, const WriteOptions& options = {}) {
    AddMemory(std::move(name), {.view = [&] { return TensorView(variable); }, .options = options});
  }
  // Saves a variable of which each rank has its own value. It takes the same types as AddVariable.
  // After a resume on more ranks, each new rank keeps its initial value.
  void AddPerRankVariable(std::string name, const TensorView& variable);
  // Saves each rank's own vector of numbers. Its length may change, and is restored too.
  template <typename T>
  void AddPerRankVariable(std::string name, std::vector<T>& variable) {
    AddMemory(std::move(name), {.view = [&] { return TensorView(variable); },
                                .resize = [&](size_t size) { variable.resize(size); },
                                .is_per_rank = true});
  }

  // Registers a listener with every session of this scaffold.
  void AddStepListener(std::shared_ptr<StepListener> listener);

  // The initialization ops and function. Set them before creating a session.
  Startup& startup() { return startup_; }
  Job& job() const { return job_; }
  // ScaffoldOptions::parts.
  int parts() const { return parts_; }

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
  const int parts_;
  const std::unique_ptr<ScaffoldContents> contents_;
  Startup startup_;
};

}  // namespace convoy
