// Defines the collectives and point-to-point calls that every transport implements. All members of
// a process group must run the same collectives in the same order, and a result that several
// members receive is bitwise equal on all of them.

#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "graph/tensor_type.h"

namespace shakedown {

enum class Reduction { kSum, kMax, kMin };

// On the host a call blocks with no timeout, since whoever launches the ranks owns the deadline. On
// a device with streams it is asynchronous, like a kernel launch. A root or a peer is a position
// among the members, not a global rank.
class ProcessGroup {
 public:
  static constexpr const char* kResourceName = "process group with ring id";
  using Messages = std::span<const std::span<std::byte>>;

  virtual ~ProcessGroup() = default;

  // This rank's position in the list of members.
  virtual int index() const = 0;
  virtual int size() const = 0;

  // In these three, `in` and `out` may be the same.
  virtual void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                         Reduction reduction) = 0;
  // Sums into the root's `out`, and leaves the others' alone.
  virtual void Reduce(const void* in, void* out, int64_t count, DType dtype, int root) = 0;
  // Only the root's `in` is read.
  virtual void Broadcast(const void* in, void* out, int64_t bytes, int root) = 0;

  // In these three the size is that of one member's shard, and `in` and `out` do not overlap.
  virtual void AllGather(const void* in, void* out, int64_t bytes) = 0;
  virtual void ReduceScatter(const void* in, void* out, int64_t count, DType dtype) = 0;
  virtual void AllToAll(const void* in, void* out, int64_t bytes) = 0;

  // Only this member and the two peers take part, which may be the same one. A send ends once the
  // peer has received it, so both directions go on at once.
  virtual void SendReceive(int to, Messages sent, int from, Messages received) = 0;
  virtual void Barrier() = 0;
  // Makes several calls that do not depend on each other, as one where that is cheaper.
  virtual void GroupCalls(const std::function<void()>& calls) { calls(); }
  // Ends the group in good order, once every member has finished with it. A group that is destroyed
  // without this does not wait for the others.
  virtual void Close() {}
};

}  // namespace shakedown
