// Formats the outcome of `shakedown check` for a terminal, as JSON, and as JUnit XML. The functions
// only return text, which the caller prints or saves.

#pragma once

#include "tuner/check/check.h"

namespace shakedown {

// One line each, for a terminal.
std::string OutcomeLine(const CheckOutcome& outcome);
std::string TallyLine(const CheckReport& report);

std::string ToJson(const CheckReport& report);
// A test case for each program.
std::string ToJUnit(const CheckReport& report);

}  // namespace shakedown
