#include "adapters/torch/optimizer_state.h"

#include <torch/optim.h>

#include <algorithm>
#include <sstream>
#include <string>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/macros.h"

namespace convoy {
namespace {

namespace optim = torch::optim;

// Each optimizer's fields, listed once for saving and restoring.

void Fields(optim::SGDOptions& o, auto& field) {
  field("momentum", o.momentum());
  field("dampening", o.dampening());
  field("weight_decay", o.weight_decay());
  field("nesterov", o.nesterov());
}

void Fields(optim::SGDParamState& s, auto& field) { field("momentum_buffer", s.momentum_buffer()); }

template <typename T>
  requires std::same_as<T, optim::AdamOptions> || std::same_as<T, optim::AdamWOptions>
void Fields(T& o, auto& field) {
  field("beta1", std::get<0>(o.betas()));
  field("beta2", std::get<1>(o.betas()));
  field("eps", o.eps());
  field("weight_decay", o.weight_decay());
  field("amsgrad", o.amsgrad());
}

template <typename T>
  requires std::same_as<T, optim::AdamParamState> || std::same_as<T, optim::AdamWParamState>
void Fields(T& s, auto& field) {
  field("step", s.step());
  field("exp_avg", s.exp_avg());
  field("exp_avg_sq", s.exp_avg_sq());
  field("max_exp_avg_sq", s.max_exp_avg_sq());
}

void Fields(optim::RMSpropOptions& o, auto& field) {
  field("alpha", o.alpha());
  field("eps", o.eps());
  field("weight_decay", o.weight_decay());
  field("momentum", o.momentum());
  field("centered", o.centered());
}

void Fields(optim::RMSpropParamState& s, auto& field) {
  field("step", s.step());
  field("square_avg", s.square_avg());
  field("momentum_buffer", s.momentum_buffer());
  field("grad_avg", s.grad_avg());
}

void Fields(optim::AdagradOptions& o, auto& field) {
  field("lr_decay", o.lr_decay());
  field("weight_decay", o.weight_decay());
  field("initial_accumulator_value", o.initial_accumulator_value());
  field("eps", o.eps());
}

void Fields(optim::AdagradParamState& s, auto& field) {
  field("step", s.step());
  field("sum", s.sum());
}

void Fields(optim::LBFGSOptions& o, auto& field) {
  field("max_iter", o.max_iter());
  field("max_eval", o.max_eval());
  field("tolerance_grad", o.tolerance_grad());
  field("tolerance_change", o.tolerance_change());
  field("history_size", o.history_size());
}

void Fields(optim::LBFGSParamState& s, auto& field) {
  field("func_evals", s.func_evals());
  field("n_iter", s.n_iter());
  field("t", s.t());
  field("prev_loss", s.prev_loss());
  field("d", s.d());
  field("H_diag", s.H_diag());
  field("prev_flat_grad", s.prev_flat_grad());
  field("old_dirs", s.old_dirs());
  field("old_stps", s.old_stps());
  field("ro", s.ro());
  // `al` is scratch space, which each iteration writes before it reads.
}

struct FieldWriter {
  void operator()(const std::string& name, const auto& value) {
    using T = std::decay_t<decltype(value)>;
    if constexpr (std::is_arithmetic_v<T>) {
      writer.Write(prefix + name, value);
    } else if constexpr (std::same_as<T, at::Tensor>) {
      if (value.defined()) WriteTensor(writer, prefix + name, value);
    } else if constexpr (std::ranges::range<T>) {
      for (size_t i = 0; i < value.size(); ++i) (*this)(absl::StrCat(name, "/", i), value[i]);
    } else if (value.has_value()) {
      (*this)(name, *value);
    }
  }

  StateWriter& writer;
  std::string prefix;
};

struct FieldReader {
  void operator()(const std::string& name, auto& value) {
    using T = std::decay_t<decltype(value)>;
    if constexpr (std::is_arithmetic_v<T>) {
      reader.Read(prefix + name, value);
    } else if constexpr (std::same_as<T, at::Tensor>) {
      value = ReadNewTensor(reader, prefix + name, parameter);
    } else if constexpr (std::ranges::range<T>) {
      for (size_t i = 0; reader.Find(absl::StrCat(prefix, name, "/", i)); ++i) {
        (*this)(absl::StrCat(name, "/", i), value.emplace_back());
      }
    } else if (reader.Find(prefix + name)) {
      value.emplace();  // Returns nothing in libtorch 1.13.
      (*this)(name, *value);
    }
  }

  StateReader& reader;
  std::string prefix;
  at::Tensor parameter;
};

// The key of a parameter in Optimizer::state(): its address, as text in libtorch 1.13.
template <typename Map>
auto KeyIn(const Map& /*state*/, const at::Tensor& parameter) {
  if constexpr (std::is_pointer_v<typename Map::key_type>) {
    return parameter.unsafeGetTensorImpl();
  } else {
    return (std::ostringstream() << parameter.unsafeGetTensorImpl()).str();
  }
}

// Decides between the learning rates that a restore has brought back and the program's own.
class RateChoice {
 public:
  RateChoice(const Job& job, optim::Optimizer& optimizer, const DataParallelOptions& options)
      : job_(job),
        optimizer_(optimizer),
        name_(options.optimizer_name),
        restores_rates_(options.restore_learning_rate) {
    for (const auto& group : optimizer.param_groups()) {
      given_rates_.push_back(group.options().get_lr());
    }
    first_rates_ = given_rates_;
  }

  void Save(StateWriter& writer) const { writer.Write("first_lr", first_rates_); }

  // After the groups have got their saved rates, which another optimizer's checkpoint lacks.
  void Restore(StateReader& reader, bool has_saved_rates) {
    reader.Read("first_lr", first_rates_);
    auto& groups = optimizer_.param_groups();
    if (!restores_rates_) {
      first_rates_ = given_rates_;
      for (size_t i = 0; i < given_rates_.size(); ++i) groups[i].options().set_lr(given_rates_[i]);
    } else if (has_saved_rates && job_.is_chief()) {
      for (size_t i = 0; i < given_rates_.size(); ++i) {
        if (first_rates_[i] != given_rates_[i]) WarnOfIgnoredRate(i);
      }
    }
  }

 private:
  void WarnOfIgnoredRate(size_t group) const {
    job_.log().Warning(absl::StrCat(
        given_rates_.size() > 1 ? absl::StrCat("Group ", group, " of '") : "'", name_,
        "' keeps its saved learning rate, ", optimizer_.param_groups()[group].options().get_lr(),
        ". The run began with ", first_rates_[group], ", and the program now gives ",
        given_rates_[group], ", which counts only with restore_learning_rate = false."));
  }

  const Job& job_;
  optim::Optimizer& optimizer_;
  const std::string name_;
  const bool restores_rates_;
  std::vector<double> given_rates_;  // By this program, for each group.
  std::vector<double> first_rates_;  // By the one that began the run.
};

// The user's State, and the learning rates, which a scheduler changes behind its back.
class OwnOptimizerState final : public State {
 public:
  OwnOptimizerState(const Job& job, optim::Optimizer& optimizer, const DataParallelOptions& options)
      : optimizer_(optimizer), own_(options.optimizer_state), rates_(job, optimizer, options) {}

  absl::Status Save(StateWriter& writer) const override {
    const auto& groups = optimizer_.param_groups();
    for (size_t i = 0; i < groups.size(); ++i) {
      const double rate = groups[i].options().get_lr();
      writer.Write(RateName(i), rate);
    }
    rates_.Save(writer);
    return own_->Save(writer);
  }

  absl::Status Restore(StateReader& reader) override {
    CONVOY_RETURN_IF_ERROR(own_->Restore(reader));
    auto& groups = optimizer_.param_groups();
    for (size_t i = 0; i < groups.size(); ++i) {
      double rate = 0;
      if (reader.Read(RateName(i), rate)) groups[i].options().set_lr(rate);
    }
    rates_.Restore(reader, reader.Find(RateName(0)).has_value());
    return absl::OkStatus();
  }

 private:
  static std::string RateName(size_t group) { return absl::StrCat("own/", group, "/lr"); }

  optim::Optimizer& optimizer_;
  const std::shared_ptr<State> own_;
  RateChoice rates_;
};

// The base class's get_lr throws, and nothing else tells whether it was overridden.
bool HasLearningRates(const optim::Optimizer& optimizer) {
  try {
    for (const auto& group : optimizer.param_groups()) group.options().get_lr();
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

template <typename Options, typename ParamState>
class StockOptimizerState final : public State {
 public:
  // `first_field` is one that every parameter's state has.
  StockOptimizerState(const Job& job, optim::Optimizer& optimizer, NamedTensors parameters,
                      std::shared_ptr<State> moments, const DataParallelOptions& options,
                      const char* kind, const char* first_field)
      : optimizer_(optimizer),
        parameters_(std::move(parameters)),
        moments_(std::move(moments)),
        kind_(kind),
        first_field_(first_field),
        rates_(job, optimizer, options) {}

  absl::Status Save(StateWriter& writer) const override {
    ForEachGroup([&](std::string prefix) { return FieldWriter{writer, std::move(prefix)}; });
    rates_.Save(writer);
    if (moments_) return moments_->Save(writer);
    for (const auto& [name, parameter] : parameters_) {
      const auto entry = optimizer_.state().find(KeyIn(optimizer_.state(), parameter));
      if (entry == optimizer_.state().end()) continue;
      FieldWriter field{writer, StatePrefix(name)};
      Fields(dynamic_cast<ParamState&>(*entry->second), field);
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    ForEachGroup([&](std::string prefix) { return FieldReader{reader, std::move(prefix)}; });
    rates_.Restore(reader, reader.Find(GroupPrefix(0) + "lr").has_value());
    if (moments_) return moments_->Restore(reader);
    optimizer_.state().clear();
    for (const auto& [name, parameter] : parameters_) {
      if (!reader.Find(StatePrefix(name) + first_field_)) continue;  // It has not been stepped.
      auto state = std::make_unique<ParamState>();
      FieldReader field{reader, StatePrefix(name), parameter};
      Fields(*state, field);
      optimizer_.state()[KeyIn(optimizer_.state(), parameter)] = std::move(state);
    }
    return absl::OkStatus();
  }

 private:
  static std::string StatePrefix(const std::string& name) { return "state/" + name + "/"; }

  // The kind is in the names, so that another optimizer's checkpoint does not fit.
  std::string GroupPrefix(size_t group) const { return absl::StrCat(kind_, "/", group, "/"); }

  void ForEachGroup(const auto& make_field) const {
    for (size_t i = 0; i < optimizer_.param_groups().size(); ++i) {
      auto& options = dynamic_cast<Options&>(optimizer_.param_groups()[i].options());
      auto field = make_field(GroupPrefix(i));
      field("lr", options.lr());
      Fields(options, field);
    }
  }

  optim::Optimizer& optimizer_;
  const NamedTensors parameters_;
  const std::shared_ptr<State> moments_;
  const char* const kind_;
  const char* const first_field_;
  RateChoice rates_;
};

class SchedulerState final : public State {
 public:
  explicit SchedulerState(optim::LRScheduler& scheduler) : count_(scheduler.*Access::kCount) {}

  absl::Status Save(StateWriter& writer) const override {
    writer.Write("step_count", count_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    reader.Read("step_count", count_);
    return absl::OkStatus();
  }

 private:
  // The count is protected, but a subclass may name it.
  struct Access : optim::LRScheduler {
    static constexpr auto kCount = &Access::step_count_;
  };

  unsigned& count_;
};

}  // namespace

absl::Status CheckOptimizerTrains(const optim::Optimizer& optimizer, const NamedTensors& parameters,
                                  const MasterWeights& masters) {
  std::unordered_set<const void*> optimized;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) optimized.insert(tensor.unsafeGetTensorImpl());
  }
  std::unordered_set<const void*> known;
  for (const auto& [name, parameter] : parameters) {
    const at::Tensor master = masters.Find(parameter);
    known.insert((master.defined() ? master : parameter).unsafeGetTensorImpl());
    if (!master.defined()) continue;
    if (optimized.contains(parameter.unsafeGetTensorImpl())) {
      return absl::InvalidArgumentError(absl::StrCat("The optimizer has parameter '", name,
                                                     "', which has a master. Give it the master."));
    }
    if (master.sizes() != parameter.sizes()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The master of '", name,
          "' has another shape, as after a sharded optimizer has cut it to a slice. Make new "
          "masters and a new optimizer for each DataParallel."));
    }
    if (master.device() != parameter.device()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Parameter '", name, "' is on ", parameter.device().str(), " and its master on ",
          master.device().str(), ". Move the model before asking for its masters."));
    }
  }
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      if (known.contains(tensor.unsafeGetTensorImpl())) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "The optimizer has a tensor of shape ", c10::str(tensor.sizes()),
          " that is no parameter of the model, and would be neither averaged nor saved. Register "
          "it with the model, or if it is a master, set DataParallelOptions::masters."));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<State>> MakeOptimizerState(const Job& job,
                                                          optim::Optimizer& optimizer,
                                                          NamedTensors parameters,
                                                          std::shared_ptr<State> moments,
                                                          const DataParallelOptions& options) {
  std::shared_ptr<State> state = options.optimizer_state;
  if (state) {
    if (HasLearningRates(optimizer)) {
      state = std::make_shared<OwnOptimizerState>(job, optimizer, options);
    }
    return state;
  }
  const auto consider = [&]<typename Stock, typename Options, typename ParamState>(
                            const char* kind, const char* first_field) {
    if (dynamic_cast<Stock*>(&optimizer) == nullptr) return;
    state = std::make_shared<StockOptimizerState<Options, ParamState>>(
        job, optimizer, parameters, moments, options, kind, first_field);
  };
  using namespace optim;  // NOLINT(google-build-using-namespace)
  consider.operator()<SGD, SGDOptions, SGDParamState>("sgd", "momentum_buffer");
  consider.operator()<Adam, AdamOptions, AdamParamState>("adam", "step");
  consider.operator()<AdamW, AdamWOptions, AdamWParamState>("adamw", "step");
  consider.operator()<RMSprop, RMSpropOptions, RMSpropParamState>("rmsprop", "step");
  consider.operator()<Adagrad, AdagradOptions, AdagradParamState>("adagrad", "step");
  consider.operator()<LBFGS, LBFGSOptions, LBFGSParamState>("lbfgs", "n_iter");
  if (state) return state;
  return absl::InvalidArgumentError(
      "The optimizer is none of libtorch's own, so convoy cannot save it. Give a State that does "
      "as DataParallelOptions::optimizer_state.");
}

void AddScheduler(Scaffold& scaffold, optim::LRScheduler& scheduler, std::string name) {
  scaffold.AddState(std::move(name), std::make_shared<SchedulerState>(scheduler));
}

}  // namespace convoy
