#pragma once

#include <cstdint>

#include "graph/tensor_type.h"

namespace shakedown {

enum class Reduction { kSum, kMax, kMin };

// Ranks that run the same collectives in the same order. Every member gets the same bits. On the
// host a call waits as long as it must: whoever launches the ranks owns the deadline. On a device
// with streams it is a launch like any other.
class ProcessGroup {
 public:
  static constexpr const char* kResourceName = "process group with ring id";

  virtual ~ProcessGroup() = default;

  // This rank's position in the list of members.
  virtual int index() const = 0;
  virtual int size() const = 0;

  // `in` and `out` may be the same.
  virtual void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                         Reduction reduction) = 0;
  // `root` is a position in the list of members. Only its `in` is read.
  virtual void Broadcast(const void* in, void* out, int64_t bytes, int root) = 0;
  virtual void Barrier() = 0;
  // Ends the group in good order, once every member has finished with it. A group that is destroyed
  // without this does not wait for the others.
  virtual void Close() {}
};

}  // namespace shakedown
