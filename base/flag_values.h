// Reads the value of a flag. Each function throws InvalidArgumentError, saying what it expected, if
// the text is not such a value.

#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include "base/strings.h"

namespace shakedown {

int64_t WholeNumber(const std::string& text, int64_t least, int64_t most = INT32_MAX);
double NonNegativeNumber(const std::string& text);
// Such as "16B", "512MiB" or "1.5GB". A bare number is bytes.
int64_t ByteSize(const std::string& text);
std::string OneOf(const std::string& text, const Strings& choices);
// "NAME=VALUE", split at the first "=".
std::pair<std::string, std::string> NameAndValue(const std::string& text);

}  // namespace shakedown
