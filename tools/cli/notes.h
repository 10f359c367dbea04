#pragma once

#include <string_view>

#include "tools/cli/flags.h"

namespace shakedown {

// Tells the user something on standard error, which leaves a command's output clean.
void Note(std::string_view text);

// Says on standard error which of the given flags have no effect on `device`, "cpu" or "cuda". They
// are not refused, so that one command line serves both. Any other device gets no note.
void NoteFlagsOfOtherDevice(const Flags& flags, std::string_view device);

}  // namespace shakedown
