#pragma once

#include "comm/join/join_groups.h"
#include "ops/backend.h"
#include "runtime/execution_plan.h"
#include "tuner/trial/worker.h"

namespace shakedown {

// How many of the host's cores are this rank's; it need not be a whole number. Ranks that a
// launcher started wait for each other here, to compare the CPUs that it bound them to.
double CoresOfRank(const WorkerJob& job, Heartbeat& heartbeat);

// Takes the device that the settings ask for, and starts the threads for `cores`.
Backend OpenBackend(const WorkerJob& job, double cores, const Logger& log);

// Refuses a plan that does not fit this rank's share of the memory.
void RequireRoom(const MemoryBreakdown& memory, const Device& device, const WorkerJob& job);

// Under --only_rank the groups have no other members.
JoinedGroups JoinPeers(const WorkerJob& job, const Backend& backend, double cores, Store& store,
                       const Strings& hosts);

}  // namespace shakedown
