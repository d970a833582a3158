// convoy-run.json, which holds a run's id and a RunRecord for each of its starts. docs/monitors.md
// has the format.
#pragma once

#include <string>

#include "convoy/metrics/run_record.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// Only the chief has one. A fault causes a warning and no error, since training can do without the
// file. Not thread-safe.
class RunRecordFile {
 public:
  // Reads the file in `record.directory`, and sets `record.id`. The id in the file is kept if this
  // start `continues` the run, or is another attempt of the same job. Otherwise the run gets a new
  // one, which is written at once. A file that convoy has not written is left alone, and the id
  // stays empty. `job` and `record` must outlive this object.
  RunRecordFile(Job& job, RunRecord& record, bool continues);

  // Adds this start to the file, unless it is there already.
  void AddStart();

 private:
  absl::Status Open(bool continues);
  absl::Status Append() const;
  std::filesystem::path path() const { return record_.directory / "convoy-run.json"; }

  Job& job_;
  RunRecord& record_;
  const std::string job_id_;
  bool is_due_ = false;
};

}  // namespace convoy
