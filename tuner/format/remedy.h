#pragma once

#include <string_view>

#include "base/error.h"

namespace shakedown {

// What to do next about an error of this class, in one sentence.
std::string_view Remedy(ErrorType type);

}  // namespace shakedown
