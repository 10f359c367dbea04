#pragma once

#include <map>
#include <string>

#include "graph/op_view.h"

namespace shakedown {

// The group id of the axis along which micro-batches divide a batch. No group has it: unrolling
// puts each micro-batch's number in its place.
constexpr int64_t kMicroBatchGroup = -2;

// What a rank receives in a collective among so many, if it goes around a ring.
int64_t BytesReceived(const OpView& op, int64_t members);

// The same for one run of the program, by kind of collective. `size_of` gives the members of a
// group id.
using Traffic = std::map<std::string, int64_t>;
Traffic TrafficOf(const Program& program, const std::function<int64_t(int64_t)>& size_of);

}  // namespace shakedown
