// Names the JSON type without defining it, for a header that only refers to one.

#pragma once

#include <nlohmann/json_fwd.hpp>

namespace shakedown {

using SortedJson = nlohmann::json;

}  // namespace shakedown
