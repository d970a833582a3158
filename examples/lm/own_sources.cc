#include "examples/lm/own_sources.h"

asm(".pushsection .rodata\n"
    "kLmOwnSourcesBegin:\n"
    ".incbin \"" OWN_SOURCES_FILE
    "\"\n"
    "kLmOwnSourcesEnd:\n"
    ".popsection");

extern "C" [[gnu::visibility("hidden")]] const char kLmOwnSourcesBegin[];
extern "C" [[gnu::visibility("hidden")]] const char kLmOwnSourcesEnd[];

namespace lm {

std::string_view OwnSources() { return {kLmOwnSourcesBegin, kLmOwnSourcesEnd}; }

}  // namespace lm
