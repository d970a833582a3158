// One line for each thing of libtorch's that has state and belongs to no DataParallel: a tensor, a
// generator, a data sampler, or the members of an optimizer of your own. modules.h has AddModule,
// and data_parallel.h has AddScheduler.
//
// Every rank makes the same calls, before it makes a session. What they are given must outlive the
// scaffold's sessions, and is read and written on the thread that runs those.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace torch::serialize {
class InputArchive;
class OutputArchive;
}  // namespace torch::serialize

namespace convoy {

// Refers to a number, a tensor or a vector of tensors. A tensor may be undefined, and the run may
// resize it or assign another to it. The vector may change its length.
struct Member {
  Member(std::string member_name, at::Tensor& tensor)
      : name(std::move(member_name)), value(&tensor) {}
  Member(std::string member_name, std::vector<at::Tensor>& tensors)
      : name(std::move(member_name)), value(&tensors) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Member(std::string member_name, Number& number)
      : name(std::move(member_name)), value(TensorView(number)) {}

  std::string name;
  std::variant<TensorView, at::Tensor*, std::vector<at::Tensor>*> value;
};

// Saves members that are the same on every rank, for Scaffold::AddState or for
// DataParallelOptions::optimizer_state. A restore does to a tensor what the run did: it assigns a
// new one if the run had, and otherwise fills the program's in place, so that its aliases hold.
std::shared_ptr<State> StateOf(std::vector<Member> members);

// A tensor that is the same on every rank, such as a running mean, as in StateOf.
void AddTensor(Scaffold& scaffold, std::string name, at::Tensor& tensor);
// Likewise for one that is each rank's own, such as a recurrent network's hidden state.
void AddPerRankTensor(Scaffold& scaffold, std::string name, at::Tensor& tensor);

// A generator of your own, which is each rank's own. DataParallel saves the default ones.
void AddGenerator(Scaffold& scaffold, std::string name, at::Generator generator);

namespace detail {

void AddArchived(Scaffold& scaffold, std::string name,
                 std::function<void(torch::serialize::OutputArchive&)> save,
                 std::function<void(torch::serialize::InputArchive&)> load);

}  // namespace detail

// Anything with libtorch's `save` and `load` methods, such as a torch::data::samplers::Sampler. It
// is each rank's own.
template <typename Serializable>
void AddSerializable(Scaffold& scaffold, std::string name, Serializable& object) {
  detail::AddArchived(
      scaffold, std::move(name),
      [&object](torch::serialize::OutputArchive& archive) { object.save(archive); },
      [&object](torch::serialize::InputArchive& archive) { object.load(archive); });
}

}  // namespace convoy
