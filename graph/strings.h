#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

std::string Join(const std::vector<std::string>& parts, std::string_view separator = ", ");
// Splits at each separator and trims the blanks around each part. Empty text has no parts.
std::vector<std::string> Split(std::string_view text, char separator);

// The whole text must be the number.
std::optional<int64_t> ParseInt(std::string_view text);
std::optional<double> ParseReal(std::string_view text);

// Such as "1.5 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace shakedown
