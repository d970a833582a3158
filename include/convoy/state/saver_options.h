// Where a Saver keeps its checkpoints, and which of them it keeps. convoy/session_manager/saver.h
// includes this header.
#pragma once

#include <filesystem>
#include <string>

#include "convoy/core/every.h"

namespace convoy {

// A Saver's directory and retention policy. After each save, the checkpoints that none of
// `keep_last`, `keep_every` and `keep_best` keeps are deleted.
struct SaverOptions {
  // The run directory. Checkpoints go to `run_dir/checkpoints/step-N/`. Only the chief needs access
  // to it.
  std::filesystem::path run_dir;

  // How many of the checkpoints with the highest steps to keep. 0 keeps all checkpoints.
  int keep_last = 5;
  // Also keeps the first checkpoint at or after each multiple of this period. Its time is not
  // training time, but wall-clock time since the run first started.
  Every keep_every;
  // How many of the checkpoints with the best metric, as given to Saver::Save, to keep as well.
  int keep_best = 0;
  // Whether the best metric is the highest, as for accuracy, or the lowest, as for a loss.
  bool higher_is_better = false;
  // The metric's name, which is saved with each value. Values that were saved under another name
  // are not compared with the new ones.
  std::string metric_name;

  // How many saves in a row may fail because of the storage, such as a full disk, with only a
  // warning from Saver::Save and Saver::Poll. Saver::Wait returns every such error.
  int tolerated_failures = 0;

  // A place in S3, as s3://BUCKET/PREFIX, to which the chief uploads each checkpoint in the
  // background, and from which a job with an empty run directory resumes. It keeps checkpoints by
  // the same rules. For Job::run_dir(), it defaults to `convoy run --mirror`, or to CONVOY_MIRROR.
  // See docs/object-storage.md.
  std::string mirror;
};

}  // namespace convoy
