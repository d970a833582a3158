// Sinks that offer a run's latest metrics to Prometheus, over HTTP or in a file.
//
//   options.extra_sinks = {convoy::PrometheusSink(job, "9400").value()};
//
// Every rank calls these functions, but only the chief's sink does anything. `job` must outlive the
// sessions that use the sink. A thread of the sink does the I/O, so a fault there causes a warning,
// and delays no step. Prometheus takes samples, so it sees only the value that is the latest at
// each scrape.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/hooks/sinks.h"

namespace convoy {

class Job;

// Returns a sink that serves /metrics on the chief's host while a session is open, without TLS or
// authentication. `address` is a port, which is opened on 127.0.0.1 only, or an IP address with a
// port, such as "0.0.0.0:9400" or "[::]:9400". Port 0 takes a free one, which the log names. While
// the port is in use, the sink keeps trying.
absl::StatusOr<std::shared_ptr<Sink>> PrometheusSink(Job& job, const std::string& address);

// Returns a sink that replaces `file` atomically, at most once a second and when a session ends.
// node_exporter's textfile collector reads such files, if their names end in ".prom".
std::shared_ptr<Sink> PrometheusFileSink(Job& job, std::filesystem::path file);

}  // namespace convoy
