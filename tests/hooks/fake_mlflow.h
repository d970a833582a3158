// A stand-in for an MLflow tracking server, on loopback. Like the real one it enforces the limits
// of a batch and refuses to change a parameter. Like its file store, it keeps a point that comes
// twice.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "nlohmann/json.hpp"
#include "tests/support/http_server.h"

namespace convoy::test {

// Thread-safe.
class FakeMlflow {
 public:
  using Series = std::multimap<int64_t, double>;
  struct Run {
    std::string name;
    std::string experiment_id;
    std::string status = "RUNNING";
    bool is_deleted = false;
    std::map<std::string, std::string> params;
    std::map<std::string, std::string> tags;
    std::map<std::string, Series> metrics;
  };
  // Stands between a request and the server, which it may call as `serve`.
  using Filter = std::function<HttpServer::Response(
      const HttpServer::Request&, const std::function<HttpServer::Response()>& serve)>;

  std::string url() const { return server_.url(); }
  std::vector<HttpServer::Request> requests() const { return server_.requests(); }
  // A run's id is its index, and so is an experiment's.
  std::vector<Run> runs() const;
  std::vector<std::string> experiments() const;
  // Returns a series of the first run, which is empty if either is missing.
  Series series(const std::string& key) const;

  void set_filter(Filter filter);
  void Change(const std::function<void(std::vector<Run>&)>& change);

 private:
  HttpServer::Response Handle(const HttpServer::Request& request);
  nlohmann::json Answer(const std::string& endpoint, const nlohmann::json& request);
  nlohmann::json AsJson(size_t run) const;

  mutable std::mutex mutex_;
  Filter filter_;
  std::vector<Run> runs_;
  std::vector<std::string> experiments_ = {"Default"};
  HttpServer server_{[this](const HttpServer::Request& request) { return Handle(request); }};
};

}  // namespace convoy::test
