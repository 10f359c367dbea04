#include "base/build_info.h"

namespace shakedown {

std::string BuildDescription() { return "Shakedown " SHAKEDOWN_VERSION " (" SHAKEDOWN_BUILD ")"; }

}  // namespace shakedown
