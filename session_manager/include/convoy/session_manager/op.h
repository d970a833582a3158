// Ops, the graph that they form, and the arguments and results of a run.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace convoy {

class Step;

namespace detail {

using Value = std::shared_ptr<void>;  // Its type is that of the op's handle.

struct Node {
  std::string name;
  size_t index = 0;  // In the graph. A node's inputs come before it.
  std::vector<size_t> inputs;
  bool needs_step = false;
  bool trains = false;
  std::function<absl::StatusOr<Value>(Step*, std::span<const void* const> inputs)> compute;
  std::optional<double> (*to_scalar)(const void*) = nullptr;
};

// A number, libtorch's tensor with one element, or anything with a `double ReadScalar() const`.
// Only this copies such a value to the host.
template <typename T>
std::optional<double> ToScalar(const void* value) {
  const T& typed = *static_cast<const T*>(value);
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<double>(typed);
  } else if constexpr (requires { typed.ReadScalar(); }) {
    return typed.ReadScalar();
  } else if constexpr (requires {
                         typed.defined() && typed.numel(), typed.template item<double>();
                       }) {
    if (typed.defined() && typed.numel() == 1) return typed.template item<double>();
  }
  return std::nullopt;
}

}  // namespace detail

// A handle to an op of a Scaffold, cheap to copy. A default-made one is null, and cannot be run.
class AnyOp {
 public:
  AnyOp() = default;

  explicit operator bool() const { return node_ != nullptr; }
  std::string name() const { return node_ ? node_->name : "(null)"; }
  bool operator==(const AnyOp&) const = default;

  const detail::Node* node() const { return node_.get(); }  // For the library's own use.

 private:
  friend class Scaffold;
  std::shared_ptr<const detail::Node> node_;
};

// An op whose value is a T. Op<> is one that returns nothing.
template <std::copy_constructible T = std::monostate>
class Op : public AnyOp {};

// The ops of a session, in the order in which they were added. Never changes.
using Graph = std::vector<AnyOp>;

// A value that stands in for an op's in one run. The op is then not computed.
class Feed {
 public:
  template <typename T>
  Feed(const Op<T>& op, std::type_identity_t<T> value)
      : op_(op), value_(std::make_shared<T>(std::move(value))) {}

  const AnyOp& op() const { return op_; }

 private:
  friend class Session;
  AnyOp op_;
  detail::Value value_;
};
using Feeds = std::vector<Feed>;

struct RunArgs {
  std::vector<AnyOp> fetches;
  Feeds feeds;
  // Fetches that the other ranks do not make. What only these need can neither train nor use
  // collectives. For the thread that makes the steps.
  std::vector<AnyOp> lone_fetches;
};

// The values that a run fetched.
class Values {
 public:
  bool Has(const AnyOp& op) const;

  // These throw absl::BadStatusOrAccess for an op that was not fetched.
  template <typename T>
  const T& operator[](const Op<T>& op) const {
    return *static_cast<const T*>(Find(op).get());
  }
  // Nothing unless the value is a number, or a tensor with one element.
  std::optional<double> Scalar(const AnyOp& op) const;

  // Those of `ops` alone.
  Values Only(std::span<const AnyOp> ops) const;

 private:
  friend class Session;
  friend class SessionInterface;

  const detail::Value& Find(const AnyOp& op) const;

  std::vector<std::pair<AnyOp, detail::Value>> values_;
};

}  // namespace convoy
