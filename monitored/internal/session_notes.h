// What the stock hooks of one session leave for each other, and for the session's end.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace convoy {

class HookContext;
struct RunRecord;

// Only the thread that runs the session may use it. Each recovery begins with empty notes.
struct SessionNotes {
  static SessionNotes& Of(const HookContext& context);

  // The run's record, once a RunRecordHook has made it. Only the chief has one.
  std::shared_ptr<const RunRecord> record;
  // These are called when the session is gone, after its last save. Unlike Hook::End, that also
  // happens after a failure. They must not throw or use collectives.
  std::vector<std::function<void(bool has_failed)>> at_end;
};

}  // namespace convoy
