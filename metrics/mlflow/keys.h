// Turns names into keys that MLflow accepts for metrics, parameters and tags.
#pragma once

#include <string>

namespace convoy::mlflow {

// Returns `name` if it is a relative path in normal form, of ASCII letters, digits, spaces and
// "_-.". Each byte that is in the way becomes '_' and two hexadecimal digits. A key that would be
// too long is cut, and ends with a checksum of the name.
std::string KeyFor(const std::string& name);

// Returns the key of the series that takes a step's value once `times` other values have been sent
// for it: "loss", then "redone/loss", then "redone-2/loss".
std::string RedoneKey(const std::string& key, int times);

}  // namespace convoy::mlflow
