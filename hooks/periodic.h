// The class behind PeriodicHook, which LoggingHook also extends.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "convoy/monitored/trigger.h"

namespace convoy {

// A hook that fetches the ops and then calls the function, in each step that is due.
class Periodic : public Hook {
 public:
  using Function = std::function<absl::Status(AfterRunContext&)>;

  Periodic(std::string name, Every every, std::vector<AnyOp> fetches, Function function)
      : name_(std::move(name)),
        trigger_(every),
        fetches_(std::move(fetches)),
        function_(std::move(function)) {}

  std::string name() const override { return name_; }
  absl::Status Begin(Scaffold& scaffold) override;
  absl::Status AfterCreateSession(HookContext& context) override;
  absl::Status BeforeRun(BeforeRunContext& run) override;
  absl::Status AfterRun(AfterRunContext& run) override;

 protected:
  const std::vector<AnyOp>& fetches() const { return fetches_; }

 private:
  const std::string name_;
  const Trigger trigger_;
  const std::vector<AnyOp> fetches_;
  const Function function_;
  bool due_ = false;
};

}  // namespace convoy
