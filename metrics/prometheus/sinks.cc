#include <poll.h>
#include <sys/eventfd.h>

#include <functional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "convoy/metrics/prometheus.h"
#include "convoy/session_manager/job.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "metrics/prometheus/page.h"
#include "metrics/prometheus/page_server.h"

namespace convoy {
namespace prometheus {
namespace {

// Waits for up to a second, and returns whether the descriptor `stop` has become readable.
bool StopsWithinASecond(int stop) {
  pollfd watched{.fd = stop, .events = POLLIN};
  return poll(&watched, 1, 1000) > 0;
}

void WarnOfNoMetrics(Logger& log, const absl::Status& error) {
  log.Warning(absl::StrCat("Prometheus gets no metrics. ", absl::StripSuffix(error.message(), "."),
                           ". Training goes on, and convoy keeps trying."));
}

void ServeAt(const Address& address, const Page& page, Logger& log, int stop) {
  absl::StatusOr<PageServer> server = PageServer::Listen(address);
  if (!server.ok()) WarnOfNoMetrics(log, server.status());
  while (!server.ok()) {
    if (StopsWithinASecond(stop)) return;
    server = PageServer::Listen(address);
  }
  log.Info(absl::StrCat("Prometheus can scrape http://", server->address().ToString(), "/metrics"));
  server->Serve(page, stop);
}

void KeepFileCurrent(const std::filesystem::path& file, const Page& page, Logger& log, int stop) {
  std::string written;
  bool is_failing = false;
  for (bool is_last = false;; is_last = StopsWithinASecond(stop)) {
    if (std::string text = page.Text(); text != written) {
      absl::Status status = MakeDirectories(*MakePosixFileSystem(), file.parent_path());
      if (status.ok())
        status = ReplaceFileIf([] { return absl::OkStatus(); }, file, text, /*durable=*/false);
      if (status.ok()) written = std::move(text);
      if (!std::exchange(is_failing, !status.ok()) && !status.ok()) WarnOfNoMetrics(log, status);
    }
    if (is_last) return;
  }
}

// Keeps the page current, while a thread publishes it.
class PageSink final : public Sink {
 public:
  // Publishes the page until the descriptor `stop` becomes readable.
  using Publish = std::function<void(const Page&, Logger&, int stop)>;

  PageSink(Job& job, Publish publish) : job_(job), publish_(std::move(publish)) {}
  ~PageSink() override { Stop(); }

  absl::Status Open(const RunRecord& run) override {
    Stop();
    page_.Open(run);
    resumed_from_ = run.resumed_from;
    stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (!stop_) return absl::InternalError("Cannot create an eventfd: " + SystemReason());
    thread_ = std::thread(publish_, std::cref(page_), std::ref(job_.log()), stop_.get());
    return absl::OkStatus();
  }

  // Each session begins with an empty page, so a resumed one is asked for all that it can give.
  absl::StatusOr<Held> LastUpTo(int64_t step) const override {
    return step == resumed_from_ ? Held() : Sink::LastUpTo(step);
  }

  absl::Status Start(int64_t first_step) override {
    page_.DiscardFrom(first_step);
    return absl::OkStatus();
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    page_.Set(step, summaries, job_.clock().Now());
    return absl::OkStatus();
  }

  void Close(const Ending& /*ending*/) override {
    page_.Close();
    Stop();
  }

 private:
  void Stop() {
    if (!thread_.joinable()) return;
    eventfd_write(stop_.get(), 1);
    thread_.join();
  }

  Job& job_;
  const Publish publish_;
  Page page_;
  std::optional<int64_t> resumed_from_;
  Descriptor stop_;
  std::thread thread_;
};

}  // namespace
}  // namespace prometheus

absl::StatusOr<std::shared_ptr<Sink>> PrometheusSink(Job& job, const std::string& address) {
  CONVOY_ASSIGN_OR_RETURN(const prometheus::Address parsed, prometheus::Address::Parse(address));
  return std::make_shared<prometheus::PageSink>(job, std::bind_front(prometheus::ServeAt, parsed));
}

std::shared_ptr<Sink> PrometheusFileSink(Job& job, std::filesystem::path file) {
  return std::make_shared<prometheus::PageSink>(
      job, std::bind_front(prometheus::KeepFileCurrent, std::move(file)));
}

}  // namespace convoy
