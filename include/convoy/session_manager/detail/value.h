// The value of an op or a metric, without its type. Not part of the API.
#pragma once

#include <any>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"

namespace convoy::detail {

// Cheap to copy. A number or a libtorch tensor is held in place, and anything larger is shared.
// Whoever reads it knows the type.
class Value {
 public:
  template <typename T>
  static Value Of(T typed) {
    Value value;
    if constexpr (kIsSmall<T>) {
      value.small_.emplace<T>(std::move(typed));
    } else {
      value.large_ = std::make_shared<T>(std::move(typed));
    }
    value.to_scalar_ = [](const Value& self) { return ToScalar(self.As<T>()); };
    return value;
  }

  template <typename T>
  const T& As() const {
    if constexpr (kIsSmall<T>) {
      return std::any_cast<const T&>(small_);
    } else {
      return *static_cast<const T*>(large_.get());
    }
  }

  // Copies only what another Value shares.
  template <typename T>
  T Take() && {
    if constexpr (kIsSmall<T>) {
      return std::any_cast<T>(std::move(small_));
    } else {
      if (large_.use_count() > 1) return As<T>();
      return std::move(*static_cast<T*>(large_.get()));
    }
  }

  // Of a number, libtorch's tensor with one element, or anything with a `double ReadScalar()
  // const`. Only this copies such a value to the host.
  std::optional<double> Scalar() const {
    return to_scalar_ == nullptr ? std::nullopt : to_scalar_(*this);
  }

 private:
  // What std::any holds without allocating.
  template <typename T>
  static constexpr bool kIsSmall =
      sizeof(T) <= sizeof(void*) && std::is_nothrow_move_constructible_v<T> &&
      std::is_copy_constructible_v<T>;

  template <typename T>
  static std::optional<double> ToScalar([[maybe_unused]] const T& typed) {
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

  std::any small_;
  std::shared_ptr<void> large_;
  std::optional<double> (*to_scalar_)(const Value&) = nullptr;
};

// The type of the value of a function that returns `Returned`.
template <typename Returned>
struct ValueOf : std::type_identity<Returned> {};
template <typename T>
struct ValueOf<absl::StatusOr<T>> : std::type_identity<T> {};
template <>
struct ValueOf<absl::Status> : std::type_identity<std::monostate> {};
template <>
struct ValueOf<void> : std::type_identity<std::monostate> {};

// Calls an op's function, whichever of the four kinds of result it has.
template <typename T, typename Call>
absl::StatusOr<Value> Compute(const Call& call) {
  using Returned = std::decay_t<std::invoke_result_t<Call>>;
  if constexpr (std::is_void_v<Returned>) {
    call();
    return Value::Of(T());
  } else if constexpr (std::is_same_v<Returned, absl::Status>) {
    if (absl::Status status = call(); !status.ok()) return status;
    return Value::Of(T());
  } else if constexpr (std::is_same_v<Returned, absl::StatusOr<T>>) {
    Returned result = call();
    if (!result.ok()) return std::move(result).status();
    return Value::Of<T>(*std::move(result));
  } else {
    return Value::Of<T>(call());
  }
}

}  // namespace convoy::detail
