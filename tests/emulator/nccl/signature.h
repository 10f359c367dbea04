#pragma once

#include <cstddef>
#include <cstdint>

namespace emulator::nccl {

enum class Kind : uint8_t {
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAlltoAll,
  kSend,
  kRecv
};

// What the ranks of an operation must agree on.
struct Signature {
  Kind kind = Kind::kAllReduce;
  size_t count = 0;
  int type = 0;
  int op = 0;
  int root = 0;

  bool operator==(const Signature&) const = default;
};

}  // namespace emulator::nccl
