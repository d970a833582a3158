#pragma once

namespace convoy {

// Asks the scheduler to let the calling thread run soon after it wakes, for a short while, even on
// a core that is busy. It takes no privilege. Linux before 6.12 ignores it.
void AskForShortTimeSlices();

}  // namespace convoy
