#pragma once

#include <optional>

#include "comm/tcp/connection.h"
#include "tuner/format/context.h"
#include "tuner/launch/supervisor.h"

namespace shakedown {

// What one supervisor is to run: its request, completed from the context and the launch
// environment. If those are faulty, it holds as much as is needed to report the fault to the other
// ranks.
struct Assignment {
  // Throws only if the result or the log would replace one of the trial's own files.
  explicit Assignment(const TrialRequest& request);

  fs::path context_file;
  TrialContext context;
  fs::path result_file;
  int device_id = 0;
  // The number of ranks that share this host's cores and memory.
  int local_ranks = 1;
  // What tells this run's ranks from another's.
  std::string job;
  // Their rendezvous, if it is not in the result's folder.
  std::optional<Address> address;
  // The launcher started more processes than there are ranks, and this one has nothing to do.
  bool spare = false;
  // Why the rank cannot run at all. It then writes only its result and its log, as its other
  // outputs may name the trial's own files.
  std::optional<Error> refusal;
};

}  // namespace shakedown
