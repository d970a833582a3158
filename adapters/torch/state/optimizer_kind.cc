#include "adapters/torch/state/optimizer_kind.h"

#include <torch/optim.h>

#include <array>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/torch/tensors.h"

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
      if (value.defined()) WriteTensor(writer, prefix + name, value, {.lend = true});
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
      value.emplace();  // emplace() returns void in libtorch 1.13.
      (*this)(name, *value);
    }
  }

  StateReader& reader;
  std::string prefix;
  at::Tensor parameter;
};

// FitToOptions adapts a restored state to the current options. A resumed run may have options under
// which libtorch expects state that the saved run did not have.

void FitToOptions(const auto& /*state*/, const auto& /*options*/) {}

template <typename State, typename Options>
  requires std::same_as<State, optim::AdamParamState> || std::same_as<State, optim::AdamWParamState>
void FitToOptions(State& state, const Options& options) {
  if (options.amsgrad() && !state.max_exp_avg_sq().defined()) {
    state.max_exp_avg_sq(at::zeros_like(state.exp_avg_sq()));
  }
}

void FitToOptions(optim::RMSpropParamState& state, const optim::RMSpropOptions& options) {
  if (options.momentum() > 0 && !state.momentum_buffer().defined()) {
    state.momentum_buffer(at::zeros_like(state.square_avg()));
  }
  if (options.centered() && !state.grad_avg().defined()) {
    state.grad_avg(at::zeros_like(state.square_avg()));
  }
}

void FitToOptions(optim::LBFGSParamState& state, const optim::LBFGSOptions& options) {
  for (auto* history : {&state.old_dirs(), &state.old_stps(), &state.ro()}) {
    while (std::ssize(*history) > options.history_size()) history->pop_front();
  }
}

template <typename Stock, typename StockOptions, typename StockState>
class StockKind final : public OptimizerKind {
 public:
  // `first_field` names a field that every saved parameter state has.
  StockKind(const char* name, const char* first_field) : name_(name), first_field_(first_field) {}

  const OptimizerKind* IfBaseOf(const optim::Optimizer& optimizer) const {
    return dynamic_cast<const Stock*>(&optimizer) != nullptr ? this : nullptr;
  }

  std::string name() const override { return name_; }
  bool IsExactly(const optim::Optimizer& optimizer) const override {
    return typeid(optimizer) == typeid(Stock);
  }

  Numbers NumbersOf(Options& options) const override {
    Numbers numbers;
    ForEachOption(options, [&](const char* name, const auto& value) {
      if constexpr (std::is_arithmetic_v<std::decay_t<decltype(value)>>) {
        numbers[name] = static_cast<double>(value);
      } else if (value.has_value()) {
        numbers[name] = static_cast<double>(*value);
      }
    });
    return numbers;
  }

  void SetNumbers(Options& options, const Numbers& numbers) const override {
    ForEachOption(options, [&]<typename T>(const char* name, T& value) {
      if constexpr (std::is_arithmetic_v<T>) {
        value = static_cast<T>(numbers.at(name));
      } else if (value.has_value()) {
        value = static_cast<typename T::value_type>(numbers.at(name));
      }
    });
  }

  void SaveOptions(StateWriter& writer, const std::string& prefix,
                   Options& options) const override {
    ForEachOption(options, FieldWriter{writer, prefix});
  }

  // A state of another type belongs to a subclass, which must save it itself.
  void SaveState(StateWriter& writer, const std::string& prefix, ParamState& state) const override {
    FieldWriter field{writer, prefix};
    if (auto* stock = dynamic_cast<StockState*>(&state)) Fields(*stock, field);
  }

  std::unique_ptr<ParamState> RestoreState(StateReader& reader, const std::string& prefix,
                                           const at::Tensor& parameter,
                                           const Options* options) const override {
    if (!reader.Find(prefix + first_field_)) return nullptr;
    auto state = std::make_unique<StockState>();
    FieldReader field{reader, prefix, parameter};
    Fields(*state, field);
    if (options != nullptr) FitToOptions(*state, dynamic_cast<const StockOptions&>(*options));
    return state;
  }

 private:
  static void ForEachOption(Options& options, auto field) {
    auto& stock = dynamic_cast<StockOptions&>(options);
    field("lr", stock.lr());
    Fields(stock, field);
  }

  const char* name_;
  const char* first_field_;
};

class OwnKind final : public OptimizerKind {
 public:
  std::string name() const override { return "own"; }
  bool IsExactly(const optim::Optimizer& /*optimizer*/) const override { return false; }

  Numbers NumbersOf(Options& options) const override { return {{"lr", options.get_lr()}}; }
  void SetNumbers(Options& options, const Numbers& numbers) const override {
    options.set_lr(numbers.at("lr"));
  }
  void SaveOptions(StateWriter& writer, const std::string& prefix,
                   Options& options) const override {
    const double rate = options.get_lr();
    writer.Write(prefix + "lr", rate);
  }

  void SaveState(StateWriter& /*writer*/, const std::string& /*prefix*/,
                 ParamState& /*state*/) const override {}
  std::unique_ptr<ParamState> RestoreState(StateReader& /*reader*/, const std::string& /*prefix*/,
                                           const at::Tensor& /*parameter*/,
                                           const Options* /*options*/) const override {
    return nullptr;
  }
};

}  // namespace

const OptimizerKind* OptimizerKind::OfStock(const optim::Optimizer& optimizer) {
  using namespace optim;  // NOLINT(google-build-using-namespace)
  static const StockKind<SGD, SGDOptions, SGDParamState> kSgd("sgd", "momentum_buffer");
  static const StockKind<Adam, AdamOptions, AdamParamState> kAdam("adam", "step");
  static const StockKind<AdamW, AdamWOptions, AdamWParamState> kAdamW("adamw", "step");
  static const StockKind<RMSprop, RMSpropOptions, RMSpropParamState> kRmsProp("rmsprop", "step");
  static const StockKind<Adagrad, AdagradOptions, AdagradParamState> kAdagrad("adagrad", "step");
  static const StockKind<LBFGS, LBFGSOptions, LBFGSParamState> kLbfgs("lbfgs", "n_iter");
  for (const OptimizerKind* kind :
       {kSgd.IfBaseOf(optimizer), kAdam.IfBaseOf(optimizer), kAdamW.IfBaseOf(optimizer),
        kRmsProp.IfBaseOf(optimizer), kAdagrad.IfBaseOf(optimizer), kLbfgs.IfBaseOf(optimizer)}) {
    if (kind != nullptr) return kind;
  }
  return nullptr;
}

const OptimizerKind& OptimizerKind::Own() {
  static const OwnKind kOwn;
  return kOwn;
}

}  // namespace convoy
