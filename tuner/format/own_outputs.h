#pragma once

// A trial writes its result and logs without a manifest, so they are recognized by their contents.

#include "base/files.h"

namespace shakedown {

// Each is false if there is no such file.
bool IsTrialResult(const fs::path& file);
bool IsRankLog(const fs::path& file, int rank);

// Each throws AlreadyExistsError if writing there would destroy a file of the user's.
void RequireResultIsReplaceable(const fs::path& file);
void RequireLogIsReplaceable(const fs::path& folder, int rank);

}  // namespace shakedown
