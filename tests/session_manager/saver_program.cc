// Resumes, checks what it got, and saves every step up to the last: a program to be killed.
// Usage: saver_program RUN_DIR LAST_STEP shared|hidden LAYER_SIZE
#include <iostream>
#include <string>

#include "convoy/session_manager/saver.h"
#include "core/internal/macros.h"
#include "tests/session_manager/saver_fixture.h"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return convoy::Main([&](convoy::Job& job) {
    convoy::Scaffold scaffold(job);
    auto& model = convoy::test::Model::AddTo(scaffold, std::stoull(arguments.at(3)));
    const bool sees = job.is_chief() || arguments.at(2) == "shared";
    convoy::Saver saver(
        scaffold, {.run_dir = arguments.at(0) + (sees ? "" : "-not-mounted"), .keep_last = 2});
    CONVOY_ASSIGN_OR_RETURN(const auto restored, saver.Restore());
    const int64_t first = restored.value_or(0);
    if (!model.IsAt(first)) return absl::InternalError("The state is not that of its step");
    if (job.is_chief()) std::cout << "from " << first << '\n' << std::flush;
    for (int64_t step = first + 1; step <= std::stoll(arguments.at(1)); ++step) {
      model.GoTo(step);
      CONVOY_RETURN_IF_ERROR(saver.Save(step));
    }
    return saver.Wait();
  });
}
