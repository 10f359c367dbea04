#pragma once

#include "base/files.h"
#include "graph/attribute.h"

namespace shakedown {

// Moves a trial's files from `staged` into `folder`, in the order of `names`. A trial that is there
// goes first, with its result and logs. If a file that Shakedown did not write is in the way, it
// throws AlreadyExistsError and the old trial stays.
void InstallTrial(const fs::path& staged, const Strings& names, const fs::path& folder);

}  // namespace shakedown
