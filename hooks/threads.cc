#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"

namespace convoy {
namespace {

class Threads final : public Hook {
 public:
  using Body = std::function<absl::Status(Coordinator&, int index)>;

  Threads(std::string name, int count, Body body)
      : name_(std::move(name)), count_(count), body_(std::move(body)) {}

  absl::Status Begin(Scaffold& /*scaffold*/) override {
    if (count_ >= 0 && body_) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("The threads '", name_, "' need a body, and a count of 0 or more."));
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    for (int index = 0; index < count_; ++index) {
      context.coordinator().StartThread(
          absl::StrCat(name_, "/", index),
          [body = body_, index](Coordinator& coordinator) { return body(coordinator, index); });
    }
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const int count_;
  const Body body_;
};

}  // namespace

std::shared_ptr<Hook> ThreadsHook(std::string name, int count, Threads::Body body) {
  return std::make_shared<Threads>(std::move(name), count, std::move(body));
}

}  // namespace convoy
