#pragma once

#include <string>

namespace shakedown {

// Makes the endings that unwind no stack report themselves like any other error: a signal that asks
// to stop while no SignalGate holds it back, and running out of memory where nothing can catch the
// exception, as in a parallel loop. With `json`, the error also goes to standard output, unless
// the command's own document has begun. Call it once, before any thread starts.
void ReportAbruptEnds(const std::string& program, bool json);

}  // namespace shakedown
