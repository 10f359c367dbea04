#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/group_map.h"
#include "graph/program.h"

namespace shakedown {

// One call on a process group, as far as the other members must agree with it.
struct CollectiveCall {
  // The op and what it writes, for messages.
  std::string origin;
  int64_t group_id = 0;
  // What every member must call, such as "c_allreduce_sum of 64 f32". Empty if there is a peer.
  std::string signature;
  // Positions among the members, or -1.
  int64_t root = -1;
  int64_t peer = -1;
  // The size that the op takes its group to have, or 0.
  int64_t members = 0;
  // The messages to and from the peer, such as "64 f32".
  Strings sent;
  Strings received;
};

// In order. A bucket is a call for each tensor, and a conditional block is taken to run.
struct CollectiveCalls {
  std::vector<CollectiveCall> startup;
  std::vector<CollectiveCall> step;
};

CollectiveCalls CallsOf(const Program& startup, const Program& main);

struct RankCalls {
  GroupMap groups;
  // The ranks of a stage share theirs.
  std::shared_ptr<const CollectiveCalls> calls;
};

// Simulates the ranks' calls together, and throws for the first that would meet a different call on
// another member, or would deadlock.
void MatchCollectives(const std::vector<RankCalls>& ranks);

// The same from within a run. Every rank posts its calls, and rank 0 waits for all and matches
// them.
void MatchCollectives(const RankCalls& own, int rank, int world_size, Store& store);

}  // namespace shakedown
