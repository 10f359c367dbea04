// Counts the bytes that a program's collectives move, from the ops' types alone, and reserves the
// group id of the micro-batch axis.

#pragma once

#include <map>
#include <string>

#include "graph/op_view.h"

namespace shakedown {

// The group id of the axis that shards a batch into micro-batches. No process group has this id:
// unrolling replaces it with each micro-batch's number.
constexpr int64_t kMicroBatchGroup = -2;

// The bytes that one rank receives in a collective among `members` ranks, with the ring algorithm.
int64_t BytesReceived(const OpView& op, int64_t members);

// The same for one run of the program, by kind of collective. `size_of` gives the size of the
// process group with an id.
using Traffic = std::map<std::string, int64_t>;
Traffic TrafficOf(const Program& program, const std::function<int64_t(int64_t)>& size_of);

}  // namespace shakedown
