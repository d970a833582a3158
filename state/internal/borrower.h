// How a tensor library lends tensors to a save although the program has not promised to leave them
// alone. Such tensors are called watched.
//
// The library stops the writes that it sees, by calling Loan::Await before them. The save takes
// care of all others: a WriteTrap stops them in host memory, and a GpuLoan detects them on a GPU.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "convoy/session_manager/state.h"
#include "job/internal/loan.h"

namespace convoy {

// Begins to watch a tensor. It is called on the training thread, once every State has been saved.
// The function and then its result must keep the tensor's memory alive. The result is destroyed, on
// any thread, when the loan is over.
using Watch = std::function<std::shared_ptr<void>(std::weak_ptr<Loan> loan)>;

// The StateWriter of a snapshot. Other writers, which dynamic_cast tells from it, borrow nothing.
class Borrower : public StateWriter {
 public:
  // Works like Write, or like WriteShard if there is a `shard`. It may copy the tensor at once, and
  // then never calls `watch`.
  virtual void WriteWatched(absl::string_view name, const ConstTensorView& tensor,
                            const std::optional<Shard>& shard, const WriteOptions& options,
                            Watch watch) = 0;
};

}  // namespace convoy
