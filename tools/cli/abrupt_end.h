// Reports the ways in which a command can end without unwinding its stack, so that a signal or an
// uncatchable out-of-memory error prints a message like any other failure.

#pragma once

#include <string>

namespace shakedown {

// Installs handlers for a stop signal that no SignalGate holds back, and for running out of memory
// where nothing can catch the exception, as in a parallel loop. With `json`, the error also goes to
// standard output, unless the command's own document has begun. Call it once, before any thread
// starts.
void ReportAbruptEnds(const std::string& program, bool json);

}  // namespace shakedown
