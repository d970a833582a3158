// Lets a new tensor on the CPU take the place of a freed one of the same size.
//
// libtorch allocates with posix_memalign, for which glibc needs a hole that is larger than the
// request. So the memory of a gathered block, or of its gradients, would often not fit the next
// block's, and the heap would grow by most of what sharding has saved.
#pragma once

namespace convoy {

// Has libtorch take large tensors from plain malloc, for the rest of the process. It does nothing
// if the program has set an allocator of its own. Any thread may call it, any number of times.
void MakeFreedTensorsReusable();

}  // namespace convoy
