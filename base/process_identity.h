// Gives each process an identity that is unique across hosts and over time, and tells whether the
// process with a given identity still runs. Callers use it to find stale locks and scratch folders.

#pragma once

#include <string>
#include <string_view>

namespace shakedown {

// The same for all processes of one boot of one kernel. Host names would not do, as containers
// repeat them.
std::string BootId();

// Tells this process from every other, on any host and at any time. It can be part of a file name.
std::string ProcessIdentity();

// A process on another host or in another PID namespace cannot be seen, and is kUnknown.
enum class ProcessState { kRunning, kEnded, kUnknown };

ProcessState StateOfProcess(std::string_view identity);

}  // namespace shakedown
