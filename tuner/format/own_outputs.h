// Keeps a trial from overwriting a user's file with its result or a rank's log. A trial writes
// those without a manifest, so they are recognized by their contents. Nothing here changes a file.

#pragma once

#include "base/files.h"

namespace shakedown {

// Each is false if there is no such file.
bool IsTrialResult(const fs::path& file);
bool IsRankLog(const fs::path& file, int rank);

// Each throws AlreadyExistsError if writing there would destroy a file of the user's.
void RequireResultIsReplaceable(const fs::path& file);
void RequireLogIsReplaceable(const fs::path& folder, int rank);

}  // namespace shakedown
