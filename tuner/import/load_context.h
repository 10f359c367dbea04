// Opens a trial context in any format that Shakedown reads, and checks its ranks and groups.

#pragma once

#include <memory>
#include "tuner/format/context.h"
#include "tuner/format/saved_programs.h"

namespace shakedown {

// Reads Shakedown's own format, or the pickle that Paddle's tuner writes.
TrialContext ParseContext(std::string_view bytes);
// The same from a file, which errors name.
TrialContext LoadContext(const fs::path& path);

// Parses the context's programs. The context must outlive the result.
std::unique_ptr<SavedPrograms> OpenPrograms(const TrialContext& context);

}  // namespace shakedown
