#pragma once

namespace convoy {

// The library's version, such as "0.1.0".
const char* Version();

}  // namespace convoy
