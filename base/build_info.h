#pragma once

#include <string>

namespace shakedown {

// Such as "Shakedown 0.1.0 (Release, GNU 12.2.0)".
std::string BuildDescription();

}  // namespace shakedown
