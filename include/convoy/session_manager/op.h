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

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "convoy/session_manager/detail/value.h"

namespace convoy {

class Step;

namespace detail {

struct Node {
  std::string name;
  size_t index = 0;  // In the graph. A node's inputs come before it.
  std::vector<size_t> inputs;
  bool needs_step = false;
  bool trains = false;
  std::function<absl::StatusOr<Value>(Step*, std::span<const Value* const> inputs)> compute;
};

}  // namespace detail

// A handle to an op of a Scaffold, cheap to copy. A default-made one is null, and cannot be run.
class AnyOp {
 public:
  AnyOp() = default;

  explicit operator bool() const { return node_ != nullptr; }
  std::string name() const { return node_ ? node_->name : "(null)"; }
  bool operator==(const AnyOp&) const = default;

  // For the library. A null op has no node.
  explicit AnyOp(std::shared_ptr<const detail::Node> node) : node_(std::move(node)) {}
  const detail::Node& node() const { return *node_; }

 private:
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
      : op_(op), value_(detail::Value::Of<T>(std::move(value))) {}

  const AnyOp& op() const { return op_; }
  const detail::Value& value() const { return value_; }  // For the library.

 private:
  AnyOp op_;
  detail::Value value_;
};
using Feeds = std::vector<Feed>;

struct RunArgs {
  std::vector<AnyOp> fetches;
  Feeds feeds;
};

namespace detail {

// A run as it passes through the wrappers: a view, which costs no allocation.
struct Request {
  static Request Of(const RunArgs& args) { return {args.fetches, args.feeds, {}}; }

  std::span<const AnyOp> fetches;
  std::span<const Feed> feeds;
  // Fetches that the other ranks do not make. What only these need can neither train nor use
  // collectives. For the thread that makes the steps.
  std::span<const AnyOp> lone_fetches;
  // How many of the last `fetches` are there only because hooks have asked for them.
  size_t hooks_fetches = 0;
};

}  // namespace detail

// The values that a run fetched.
class Values {
 public:
  bool Has(const AnyOp& op) const;

  // These throw absl::BadStatusOrAccess for an op that was not fetched.
  template <typename T>
  const T& operator[](const Op<T>& op) const {
    return Find(op).template As<T>();
  }
  // Nothing unless the value is a number, or a tensor with one element.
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
