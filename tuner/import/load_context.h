// Opens a trial context in any format that Shakedown reads, and checks its ranks and groups.

#pragma once

#include "tuner/format/context.h"

namespace shakedown {

// Reads Shakedown's own format, or the pickle that Paddle's tuner writes.
TrialContext ParseContext(std::string_view bytes);
// The same from a file, which errors name.
TrialContext LoadContext(const fs::path& path);

}  // namespace shakedown
