#include "input/tokens/bus_errors.h"

#include <atomic>
#include <csetjmp>
#include <csignal>

namespace convoy {
namespace {

// A signal handler may use only thread-local memory that needs no allocation.
[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* volatile way_out = nullptr;
struct sigaction earlier_bus_action = {};

void OnBusError(int number, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && way_out != nullptr) siglongjmp(*way_out, 1);
  if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_bus_action.sa_sigaction(number, info, context);
    return;
  }
  sigaction(number, &earlier_bus_action, nullptr);
  if (!is_fault) raise(number);  // A fault comes again by itself when this returns.
}

}  // namespace

void InstallBusErrorHandler() {
  [[maybe_unused]] static const int kInstalled = [] {
    struct sigaction action = {};
    action.sa_sigaction = &OnBusError;
    // With SA_NODEFER the jump need not restore the signal mask, which would cost a system call.
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    return sigaction(SIGBUS, &action, &earlier_bus_action);
  }();
}

bool SurviveBusError(absl::FunctionRef<void()> read) {
  sigjmp_buf here;
  if (sigsetjmp(here, /*savemask=*/0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  read();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  way_out = nullptr;
  return true;
}

}  // namespace convoy
