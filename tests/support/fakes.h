#pragma once

#include "convoy/testing/fakes.h"  // IWYU pragma: export
