// Describes the running build of Shakedown: its version, build type and compiler.

#pragma once

#include <string>

namespace shakedown {

// Such as "Shakedown 0.1.0 (Release, GNU 12.2.0)".
std::string BuildDescription();

}  // namespace shakedown
