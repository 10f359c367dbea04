#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

// Each takes any bytes. It may refuse them with an Error, and must not fail in any other way.
using FuzzTarget = void (*)(std::string_view input);
const std::map<std::string, FuzzTarget, std::less<>>& FuzzTargets();

// Returns whether the target accepted the input.
bool Feed(FuzzTarget target, std::string_view input);

// Inputs that the target accepts, for a fuzzer to start from.
std::vector<std::string> SeedsOf(std::string_view target);

}  // namespace shakedown
