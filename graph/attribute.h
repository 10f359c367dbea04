#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>
#include "base/strings.h"

namespace shakedown {

using Ints = std::vector<int64_t>;
using Reals = std::vector<double>;

using Attribute = std::variant<bool, int64_t, double, std::string, Ints, Reals, Strings>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// `value` as the kind of attribute that `like` is, if nothing is lost. Paddle's versions disagree
// on kinds: a bool may be stored as an int, an int as a float, a list of one as its element.
std::optional<Attribute> Convert(const Attribute& value, const Attribute& like);

// Whether a float holds this number exactly. Paddle's attributes are floats with few exceptions.
bool FitsFloat(double number);

// As the text form spells it.
std::string ToString(const Attribute& attribute);
std::string Quoted(std::string_view text);

}  // namespace shakedown
