#include "base/flag_values.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <cmath>
#include <map>
#include "base/error.h"
#include "base/suggestion.h"

namespace shakedown {

int64_t WholeNumber(const std::string& text, int64_t least, int64_t most) {
  const std::optional<int64_t> number = ParseInt(text);
  Require(number.has_value(), "'{}' is not a whole number", text);
  Require(*number >= least, "it must be at least {}, not {}", least, text);
  Require(*number <= most, "it must be at most {}, not {}", most, text);
  return *number;
}

double NonNegativeNumber(const std::string& text) {
  const double number = ParseReal(text).value_or(-1);
  Require(number >= 0 && std::isfinite(number), "'{}' is not a number of 0 or more", text);
  return number;
}

int64_t ByteSize(const std::string& text) {
  const std::map<std::string, double> units = {
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const size_t digits = text.find_last_of("0123456789") + 1;
  const size_t letters = std::min(text.find_first_not_of(' ', digits), text.size());
  const auto unit = units.find(boost::to_lower_copy(text.substr(letters)));
  const double bytes =
      unit == units.end() ? 0 : ParseReal(text.substr(0, digits)).value_or(0) * unit->second;
  Require(bytes >= 1 && bytes < 0x1p62, "'{}' is not a size such as 16B, 512MiB or 80GB", text);
  return static_cast<int64_t>(bytes);
}

std::string OneOf(const std::string& text, const Strings& choices) {
  Require(std::ranges::count(choices, text) > 0, "'{}' is not one of {}{}", text, Join(choices),
          Suggestion(boost::iequals(text, "gpu") ? "cuda" : text, choices));
  return text;
}

std::pair<std::string, std::string> NameAndValue(const std::string& text) {
  const size_t equals = text.find('=');
  Require(equals != std::string::npos && equals > 0 && equals + 1 < text.size(),
          "'{}' is not of the form NAME=VALUE", text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace shakedown
