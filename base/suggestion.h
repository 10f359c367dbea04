// Suggests the nearest known name for a mistyped one. The result can always be appended to an error
// message, since it is empty if no name is close.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

// "; did you mean NAME?" for the known name that `typed` is most likely a slip for, or nothing. It
// ends a message. `prefix` goes before the name, as "--" does before a flag's.
std::string Suggestion(std::string_view typed, const std::vector<std::string>& known,
                       std::string_view prefix = "");

}  // namespace shakedown
