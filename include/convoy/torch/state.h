// Saves libtorch objects that belong to no DataParallel in checkpoints: a tensor, a generator, a
// data sampler, or the members of a custom optimizer. See also AddModule and AddScheduler.
//
// Every rank makes the same calls, before it creates a session. The objects must outlive the
// scaffold's sessions, and are read and written on the thread that runs the session.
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

// A name and a reference to a number, a tensor or a vector of tensors, for StateOf. A tensor may be
// undefined, and may be resized or reassigned during the run. A vector may change its length.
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

// Returns a State that saves `members`, which must be the same on every rank. Pass it to
// Scaffold::AddState, or as DataParallelOptions::optimizer_state.
//
// If the run had assigned a new tensor to a member, a restore assigns a new one too. Otherwise it
// fills the program's tensor in place, so that aliases of it stay valid.
std::shared_ptr<State> StateOf(std::vector<Member> members);

// Saves a tensor that is the same on every rank, such as a running mean, in every checkpoint. It is
// restored as StateOf describes.
void AddTensor(Scaffold& scaffold, std::string name, at::Tensor& tensor);
// Saves a tensor of which each rank has its own, such as a recurrent network's hidden state.
void AddPerRankTensor(Scaffold& scaffold, std::string name, at::Tensor& tensor);

// Saves each rank's own state of a random generator that you created. DataParallel saves libtorch's
// default generators.
void AddGenerator(Scaffold& scaffold, std::string name, at::Generator generator);

namespace detail {

void AddArchived(Scaffold& scaffold, std::string name,
                 std::function<void(torch::serialize::OutputArchive&)> save,
                 std::function<void(torch::serialize::InputArchive&)> load);

}  // namespace detail

// Saves each rank's own copy of any object with libtorch's `save` and `load` methods, such as a
// torch::data::samplers::Sampler.
template <typename Serializable>
void AddSerializable(Scaffold& scaffold, std::string name, Serializable& object) {
  detail::AddArchived(
      scaffold, std::move(name),
      [&object](torch::serialize::OutputArchive& archive) { object.save(archive); },
      [&object](torch::serialize::InputArchive& archive) { object.load(archive); });
}

}  // namespace convoy
