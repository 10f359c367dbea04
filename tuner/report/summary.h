#pragma once

#include <string>

#include "tuner/trial/result.h"

namespace shakedown {

// To three digits or to the unit, with no exponent: "0.0123", "12.3", "12345".
std::string FormatRate(double rate);

// A result in a few lines, for a terminal.
std::string Summary(const TrialResult& result);

// What a command prints under --json when it fails before it has a result of its own.
std::string ErrorJson(const Error& error);

}  // namespace shakedown
