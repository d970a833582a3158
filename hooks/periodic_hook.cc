#include "convoy/hooks/periodic_hook.h"

namespace convoy {
namespace {

class Periodic final : public Hook {
 public:
  Periodic(std::string name, Every every, std::vector<AnyOp> fetches,
           std::function<absl::Status(AfterRunContext&)> function)
      : name_(std::move(name)),
        trigger_(every),
        fetches_(std::move(fetches)),
        function_(std::move(function)) {}

  std::string name() const override { return name_; }

  absl::Status Begin(Scaffold& /*scaffold*/) override { return trigger_.Check(); }

  absl::Status BeforeRun(BeforeRunContext& run) override {
    due_ = trigger_.Due(run);
    if (due_) {
      for (const AnyOp& op : fetches_) run.Fetch(op);
    }
    return absl::OkStatus();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    return due_ ? function_(run) : absl::OkStatus();
  }

 private:
  const std::string name_;
  Trigger trigger_;
  const std::vector<AnyOp> fetches_;
  const std::function<absl::Status(AfterRunContext&)> function_;
  bool due_ = false;
};

}  // namespace

std::shared_ptr<Hook> detail::MakePeriodicHook(
    std::string name, Every every, std::vector<AnyOp> fetches,
    std::function<absl::Status(AfterRunContext&)> function) {
  return std::make_shared<Periodic>(std::move(name), every, std::move(fetches),
                                    std::move(function));
}

}  // namespace convoy
