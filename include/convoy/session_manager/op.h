// Ops, which are the named functions that a session runs, and the arguments and results of a run.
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

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "convoy/session_manager/detail/value.h"

namespace convoy {

class Step;

namespace detail {

// An op's function, and its place in the graph.
struct Node {
  std::string name;
  size_t index = 0;  // The node's position in the graph, which is after all its inputs.
  std::vector<size_t> inputs;
  bool needs_step = false;
  bool trains = false;
  std::function<absl::StatusOr<Value>(Step*, std::span<const Value* const> inputs)> compute;
};

}  // namespace detail

// A handle to an op of a Scaffold, whatever the type of its value. It is cheap to copy. A
// default-constructed handle is null, and cannot be run.
class AnyOp {
 public:
  AnyOp() = default;

  // Whether the handle refers to an op.
  explicit operator bool() const { return node_ != nullptr; }
  // The name under which the op was added, or "(null)" for a null handle.
  std::string name() const { return node_ ? node_->name : "(null)"; }
  bool operator==(const AnyOp&) const = default;

  // For the library. A null op has no node.
  explicit AnyOp(std::shared_ptr<const detail::Node> node) : node_(std::move(node)) {}
  const detail::Node& node() const { return *node_; }

 private:
  std::shared_ptr<const detail::Node> node_;
};

// A handle to an op whose value has type T, as Scaffold::AddOp returns it. `Op<>` is an op that
// returns nothing.
template <std::copy_constructible T = std::monostate>
class Op : public AnyOp {};

// A session's ops, in the order in which they were added. It is fixed when the session is created.
using Graph = std::vector<AnyOp>;

// A value that replaces an op's value for one run. The op's function is then not called.
class Feed {
 public:
  template <typename T>
  Feed(const Op<T>& op, std::type_identity_t<T> value)
      : op_(op), value_(detail::Value::Of<T>(std::move(value))) {}

  // The op whose value is replaced.
  const AnyOp& op() const { return op_; }
  const detail::Value& value() const { return value_; }  // For the library.

 private:
  AnyOp op_;
  detail::Value value_;
};
// The feeds of one run, written as `{{op, value}, ...}`.
using Feeds = std::vector<Feed>;

// The arguments of SessionInterface::Run.
struct RunArgs {
  // The ops to compute and return the values of.
  std::vector<AnyOp> fetches;
  // Values that replace those of ops in this run.
  Feeds feeds;
};

namespace detail {

// The arguments of a run as the session wrappers pass them on. It is a view, and allocates nothing.
struct Request {
  static Request Of(const RunArgs& args) { return {args.fetches, args.feeds, {}}; }

  std::span<const AnyOp> fetches;
  std::span<const Feed> feeds;
  // Fetches that the other ranks do not make. An op that only these need can neither train nor use
  // collectives. Only the thread that runs the steps may set them.
  std::span<const AnyOp> lone_fetches;
  // How many of the last `fetches` are there only because hooks have asked for them.
  size_t hooks_fetches = 0;
};

}  // namespace detail

// The values of the ops that a run fetched.
class Values {
 public:
  // Whether `op` was fetched.
  bool Has(const AnyOp& op) const;

  // The value of `op`. Throws absl::BadStatusOrAccess if the op was not fetched.
  template <typename T>
  const T& operator[](const Op<T>& op) const {
    return Find(op).template As<T>();
  }
  // The value of `op` as a double, or std::nullopt unless it is a number or a tensor with one
  // element. Throws absl::BadStatusOrAccess if the op was not fetched.
  std::optional<double> Scalar(const AnyOp& op) const;

  // For the library.
  void Add(const AnyOp& op, const detail::Value& value) { values_.emplace_back(op, value); }
  Values Subset(std::span<const AnyOp> ops) const;
  detail::Value& front() { return values_.front().second; }

 private:
  const detail::Value& Find(const AnyOp& op) const;

  absl::InlinedVector<std::pair<AnyOp, detail::Value>, 4> values_;
};

}  // namespace convoy
