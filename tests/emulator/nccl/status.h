#pragma once

#include <nccl.h>

#include <optional>
#include <string>

namespace emulator::nccl {

// Keeps `why` for ncclGetLastError, and returns `status`.
ncclResult_t Fail(ncclResult_t status, const std::string& why);

// Logs the call, and gives the status that EMULATOR_FAIL asks of it.
std::optional<ncclResult_t> Injected(const char* function, const std::string& detail = "");

}  // namespace emulator::nccl
