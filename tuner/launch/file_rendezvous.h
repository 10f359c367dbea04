#pragma once

#include <string>
#include "tuner/launch/rendezvous.h"

namespace shakedown {

// Joins a run in a hidden folder beside the result file, which the last rank to leave removes. The
// first to come to a folder with no live run removes the old result and starts a new run.
//
// Throws AlreadyExistsError if this rank is already running there, or a run of another `job` is,
// and ExecutionTimeoutError if a rank was suspended as it started the run.
RunConnection JoinFileRendezvous(const fs::path& result_file, int rank, const std::string& job);

}  // namespace shakedown
