#include <utility>

#include "convoy/hooks/stock_hooks.h"

namespace convoy {
namespace {

class Feeder final : public Hook {
 public:
  explicit Feeder(std::function<Feeds()> make_feeds) : make_feeds_(std::move(make_feeds)) {}

  absl::Status BeforeRun(BeforeRunContext& run) override {
    for (Feed& feed : make_feeds_()) run.Feed(std::move(feed));
    return absl::OkStatus();
  }

 private:
  const std::function<Feeds()> make_feeds_;
};

}  // namespace

std::shared_ptr<Hook> FeedHook(std::function<Feeds()> make_feeds) {
  return std::make_shared<Feeder>(std::move(make_feeds));
}

}  // namespace convoy
