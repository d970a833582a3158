// The type-erased value of an op or a metric. It is not part of the API.
#pragma once

#include <any>
#include <memory>
#include <optional>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"

namespace convoy::detail {

// Holds a value of any type, which whoever reads it must know. It is cheap to copy: a number or a
// libtorch tensor is stored inline, and anything larger is shared among the copies.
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
    value.type_ = &typeid(T);
    value.to_scalar_ = [](const Value& self) { return ToScalar(self.As<T>()); };
    return value;
  }

  template <typename T>
  bool Holds() const {
    return type_ != nullptr && *type_ == typeid(T);
  }

  template <typename T>
  const T& As() const {
    if constexpr (kIsSmall<T>) {
      return std::any_cast<const T&>(small_);
    } else {
      return *static_cast<const T*>(large_.get());
    }
  }

  // Moves the value out, or copies it if another Value shares it.
  template <typename T>
  T Take() && {
    if constexpr (kIsSmall<T>) {
      return std::any_cast<T>(std::move(small_));
    } else {
      if (large_.use_count() > 1) return As<T>();
      return std::move(*static_cast<T*>(large_.get()));
    }
  }

  // The value as a double, if it is a number, a libtorch tensor with one element, or an object with
  // a method `double ReadScalar() const`. Only this call copies such a value from the GPU.
  std::optional<double> Scalar() const {
    return to_scalar_ == nullptr ? std::nullopt : to_scalar_(*this);
  }

 private:
  // Whether std::any can hold a T without allocating.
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
  const std::type_info* type_ = nullptr;
  std::optional<double> (*to_scalar_)(const Value&) = nullptr;
};

// The value type of an op whose function returns `Returned`.
template <typename Returned>
struct ValueOf : std::type_identity<Returned> {};
template <typename T>
struct ValueOf<absl::StatusOr<T>> : std::type_identity<T> {};
template <>
struct ValueOf<absl::Status> : std::type_identity<std::monostate> {};
template <>
struct ValueOf<void> : std::type_identity<std::monostate> {};

// Calls an op's function, which returns a T, a StatusOr<T>, a Status or nothing.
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
