#pragma once

#include "tools/cli/flags.h"
#include "tuner/search/space_request.h"

namespace shakedown {

// The flags that say which strategies tune and plan look at.
void AddSpaceFlags(Flags& flags, SpaceRequest& request);

}  // namespace shakedown
