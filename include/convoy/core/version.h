// The version of the library that the program is linked to.
#pragma once

namespace convoy {

// Returns the library's version, such as "0.1.0".
const char* Version();

}  // namespace convoy
