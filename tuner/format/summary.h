// Formats a trial's result for a terminal, and a command's early failure as JSON. That JSON has the
// keys of result.json, so a script can read both in one way.

#pragma once

#include <string>

#include "tuner/format/result.h"

namespace shakedown {

// A result in a few lines, for a terminal.
std::string Summary(const TrialResult& result);

// What a command prints under --json when it fails before it has a result of its own.
std::string ErrorJson(const Error& error);

}  // namespace shakedown
