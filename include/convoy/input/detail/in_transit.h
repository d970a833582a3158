// How a pipeline's map hands over a batch whose copy to a device is still under way. It is not part
// of the API.
#pragma once

#include <functional>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "convoy/session_manager/detail/value.h"

namespace convoy::detail {

// If a map returns this, its pipeline yields `batch`, and first calls `receive` on the thread that
// runs the step. A batch that is skipped or left over is destroyed without that call.
template <typename Batch>
struct InTransit {
  Batch batch;
  // Makes the step's stream wait for the copy. It is empty if there is nothing to wait for.
  std::function<absl::Status()> receive;
};

// The type of the batches that a pipeline yields, if its map makes values of the type `Made`.
template <typename Made>
struct Delivered : std::type_identity<Made> {};
template <typename Batch>
struct Delivered<InTransit<Batch>> : std::type_identity<Batch> {};

// Returns a map that passes what `map` makes to `send`, which returns a StatusOr of an InTransit.
template <typename Map, typename Send>
auto MapThenSend(Map map, Send send) {
  return [map = std::move(map),
          send = std::move(send)]<typename Sample>(std::span<const Sample> samples) mutable {
    auto made = map(samples);
    if constexpr (std::is_same_v<typename ValueOf<decltype(made)>::type, decltype(made)>) {
      return send(std::move(made));
    } else {
      using Sent = decltype(send(*std::move(made)));
      return made.ok() ? send(*std::move(made)) : Sent(made.status());
    }
  };
}

}  // namespace convoy::detail
