// Where a Saver keeps its checkpoints, and which ones. convoy/session_manager/saver.h includes
// this.
#pragma once

#include <filesystem>
#include <string>

#include "convoy/core/every.h"

namespace convoy {

struct SaverOptions {
  // Checkpoints go to run_dir/checkpoints/step-N/. Only the chief has to see it.
  std::filesystem::path run_dir;

  // After each save, the checkpoints that none of these rules keeps are deleted.
  // How many of the highest steps to keep; 0 keeps all.
  int keep_last = 5;
  // The first checkpoint at or after each multiple. Time is the clock's, since the run first
  // started.
  Every keep_every;
  // How many of those with the best metric to keep.
  int keep_best = 0;
  bool higher_is_better = false;
  // Saved with each metric. Those that were saved under another name are not compared.
  std::string metric_name;

  // How many saves in a row may fail for a fault of the storage, such as a full disk, with only a
  // warning from Save and Poll. Wait reports every failure.
  int tolerated_failures = 0;
};

}  // namespace convoy
