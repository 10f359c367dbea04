// Joins, splits, parses and formats strings. The parsers return nothing, and do not throw, if the
// text is not a number.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

using Strings = std::vector<std::string>;

std::string Join(const Strings& parts, std::string_view separator = ", ");
// Splits at each separator and trims the blanks around each part. Empty text has no parts.
Strings Split(std::string_view text, char separator);

// The whole text must be the number.
std::optional<int64_t> ParseInt(std::string_view text);
std::optional<double> ParseReal(std::string_view text);

// Such as "1.5 MiB".
std::string FormatBytes(int64_t bytes);

// To three digits or to the unit, with no exponent: "0.0123", "12.3", "12345".
std::string FormatRate(double rate);

}  // namespace shakedown
