// Finds the tensors in a batch of any common shape. It is not part of the API.
#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstddef>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>

namespace convoy::detail {

// Converts to any type, and so can stand for any field in a struct's initializer.
struct AnyField {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// Returns the number of fields of a plain struct, which is the most initializers that it accepts.
template <typename Struct, typename... Fields>
consteval size_t CountFields() {
  if constexpr (requires { Struct{Fields()..., AnyField()}; }) {
    return CountFields<Struct, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

// Returns references to the fields of a plain struct.
template <typename Struct>
auto FieldsOf(Struct& value) {
  constexpr size_t kCount = CountFields<std::remove_const_t<Struct>>();
  static_assert(
      kCount >= 1 && kCount <= 8,
      "ToDevice sees into structs of up to 8 fields. Group the fields in smaller structs, "
      "or give the struct a method `auto Tensors() { return std::tie(x, y); }`.");
  // clang-format off
  if constexpr (kCount == 1) { auto& [a] = value; return std::tie(a); }
  if constexpr (kCount == 2) { auto& [a, b] = value; return std::tie(a, b); }
  if constexpr (kCount == 3) { auto& [a, b, c] = value; return std::tie(a, b, c); }
  if constexpr (kCount == 4) { auto& [a, b, c, d] = value; return std::tie(a, b, c, d); }
  if constexpr (kCount == 5) { auto& [a, b, c, d, e] = value; return std::tie(a, b, c, d, e); }
  if constexpr (kCount == 6) { auto& [a, b, c, d, e, f] = value; return std::tie(a, b, c, d, e, f); }
  if constexpr (kCount == 7) {
    auto& [a, b, c, d, e, f, g] = value;
    return std::tie(a, b, c, d, e, f, g);
  }
  if constexpr (kCount == 8) {
    auto& [a, b, c, d, e, f, g, h] = value;
    return std::tie(a, b, c, d, e, f, g, h);
  }
  // clang-format on
}

// A type that owns no tensor: a number, a struct of numbers, or a string or a list of those.
template <typename T>
concept HoldsNoTensor =
    (std::ranges::range<T> && std::is_trivially_copyable_v<std::ranges::range_value_t<T>>) ||
    (!std::ranges::range<T> && std::is_trivially_copyable_v<T>);

// Calls `visit` with a reference to each tensor in `value`. ToDevice lists the types that it knows.
template <typename T, typename Visit>
void ForEachTensor(T& value, const Visit& visit) {
  const auto visit_parts = [&](auto&... parts) { (ForEachTensor(parts, visit), ...); };
  if constexpr (std::same_as<T, at::Tensor>) {
    visit(value);
  } else if constexpr (requires { value.Tensors(); }) {
    std::apply(visit_parts, value.Tensors());
  } else if constexpr (HoldsNoTensor<T>) {
    return;
  } else if constexpr (std::ranges::range<T>) {
    for (auto& element : value) ForEachTensor(element, visit);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply(visit_parts, value);
  } else if constexpr (requires { value.has_value(), *value; }) {
    if (value.has_value()) ForEachTensor(*value, visit);
  } else if constexpr (std::is_aggregate_v<T>) {
    std::apply(visit_parts, FieldsOf(value));
  } else if constexpr (requires { typename T::DataType; }) {  // A torch::data::Example.
    ForEachTensor(value.data, visit);
    if constexpr (requires { value.target; }) ForEachTensor(value.target, visit);
  } else {
    static_assert(sizeof(T) == 0,
                  "ToDevice cannot find the tensors in this type. Give it, or the struct that "
                  "holds it, a method `auto Tensors() { return std::tie(x, y); }`.");
  }
}

// Converts only to the base classes of a struct.
template <typename Struct>
struct AnyBaseOf {
  template <typename T>
    requires(std::is_base_of_v<T, Struct> && !std::same_as<T, Struct>)
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// Braces take an initializer for each element of an array, but parentheses do not.
template <typename Struct, size_t... kFields>
consteval bool HasNoArray(std::index_sequence<kFields...> /*fields*/) {
  return sizeof...(kFields) == 1 ||
         std::is_constructible_v<Struct, decltype(static_cast<void>(kFields), AnyField())...>;
}

// A struct for which FieldsOf compiles.
template <typename T>
concept HasVisibleFields =
    std::is_aggregate_v<T> && !requires { T{AnyBaseOf<T>()}; } && (CountFields<T>() >= 1) &&
    (CountFields<T>() <= 8) && HasNoArray<T>(std::make_index_sequence<CountFields<T>()>());

// Does what ForEachTensor does, but passes over the types that it cannot see into.
template <typename T, typename Visit>
void ForEachVisibleTensor(T& value, const Visit& visit) {  // NOLINT(misc-no-recursion)
  using Plain = std::remove_const_t<T>;
  const auto visit_parts = [&](auto&... parts) { (ForEachVisibleTensor(parts, visit), ...); };
  if constexpr (std::same_as<Plain, at::Tensor>) {
    visit(value);
  } else if constexpr (requires { value.Tensors(); }) {
    std::apply(visit_parts, value.Tensors());
  } else if constexpr (HoldsNoTensor<Plain>) {
    return;
  } else if constexpr (std::ranges::forward_range<T>) {
    // The elements of a path are paths, without end.
    if constexpr (!std::same_as<std::ranges::range_value_t<T>, Plain>) {
      for (auto&& element : value) ForEachVisibleTensor(element, visit);
    }
  } else if constexpr (requires { std::tuple_size<Plain>::value; }) {
    std::apply(visit_parts, value);
  } else if constexpr (requires { value.has_value(), *value; }) {
    if (value.has_value()) ForEachVisibleTensor(*value, visit);
  } else if constexpr (HasVisibleFields<Plain>) {
    std::apply(visit_parts, FieldsOf(value));
  }
}

}  // namespace convoy::detail
