// Keeps credentials out of a run's record. Any thread may call these functions.
//
// They hide three things, each with "(hidden)" or by leaving it out: the password and the query of
// a URL, the value of an option with a name such as --api-key, and the value of any environment
// variable with a name such as HF_TOKEN, wherever it appears.
#pragma once

#include <string>
#include <vector>

namespace convoy {

// Returns the value of the option `name` as it may be recorded.
std::string RecordableValue(const std::string& name, const std::string& value);

// Returns the words of a command line as they may be recorded. It knows both "--name value" and
// "name=value".
std::vector<std::string> RecordableCommand(const std::vector<std::string>& words);

}  // namespace convoy
