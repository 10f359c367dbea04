#pragma once

#include "ops/backend.h"
#include "runtime/execution_plan.h"
#include "tuner/trial/worker.h"

namespace shakedown {

// Takes the device that the settings ask for, and this rank's share of the cores.
Backend OpenBackend(const WorkerJob& job, const RankLog& log);

// Refuses a plan that does not fit this rank's share of the memory.
void RequireRoom(const MemoryBreakdown& memory, const Device& device, const WorkerJob& job);

// Under --only_rank the groups have no other members.
JoinedGroups JoinPeers(const WorkerJob& job, const Backend& backend, Store& store,
                       const Strings& hosts);

}  // namespace shakedown
