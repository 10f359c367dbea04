#pragma once

#include "base/process.h"
#include "comm/tcp/connection.h"
#include "tuner/launch/rendezvous.h"

namespace shakedown {

// Joins a run whose hosts share no folder. Rank 0 serves the store at `address`, from a process of
// its own, and each rank writes the result to its own file.
//
// Throws UnavailableError if nothing has answered after `patience` seconds, and AlreadyExistsError
// if what answers is the run of another `job`. `gate` must outlive the connection.
RunConnection JoinOverTcp(const Address& address, const fs::path& result_file, int rank,
                          const std::string& job, double patience, const SignalGate& gate);

}  // namespace shakedown
