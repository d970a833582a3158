// What a scaffold and a step keep track of when a run is computed in parts. The loop that computes
// the parts is in the tensor library's adapter. Only the thread that runs the session may call
// these functions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "convoy/session_manager/scaffold.h"

namespace convoy {

// Checks the scaffold's number of parts, and adds the state that a run in parts needs.
void SetUpParts(Scaffold& scaffold);

// The keys for StepListener::RandomStreamBegins. `stream` tells the streams of one step apart.
uint64_t KeyOfStream(int64_t step, int64_t loop, int64_t stream);
uint64_t KeyOfEvaluationBatch(const std::string& evaluation, int64_t first_sample);

// Makes `step` stand for one part, until EndPart: the input yields that part's samples, and
// Step::samples() and the logged metrics are the part's. A loop begins with its rank's first part.
void BeginPart(Step& step, int part, bool begins_loop);
// Returns the part's samples. Step::samples() then counts all parts of the loop so far.
double EndPart(Step& step);
// Records a loss of the current part, if this is the first loop of the step's first training op.
void NotePartLoss(Step& step, const detail::Value& loss);
// Makes the mean of the recorded losses this rank's loss, if there are any. It may throw.
void TakeLossFromParts(Step& step);

// Tells a source of input which batch a call asks for. Every part of a loop gets its share of the
// same batches, in the same order.
class PartTurns {
 public:
  struct Turn {
    bool begins_loop = false;
    size_t batch = 0;  // How many batches the part has taken before.
  };

  // Fails if the step is not in a part. `source` is the name of the input.
  absl::StatusOr<Turn> Next(const Step& step, const std::string& source);
  void EndStep() { *this = {}; }

 private:
  int64_t loop_ = 0;
  int part_ = 0;
  size_t taken_ = 0;
};

}  // namespace convoy
