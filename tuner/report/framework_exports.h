#pragma once

#include <map>
#include <string>

#include "tuner/strategy/strategy.h"

namespace shakedown {

// A strategy in the terms of each framework that can express it, by file name.
std::map<std::string, std::string> FrameworkExports(const Strategy& strategy, int64_t batch_size);
// All the names that there can be.
std::vector<std::string> FrameworkExportNames();

}  // namespace shakedown
