#pragma once

// One rank's part in a collective, a send or a receive.

#include <nccl.h>

#include <cstddef>
#include <span>
#include <string>

#include "tests/emulator/nccl/communicator.h"
#include "tests/emulator/nccl/signature.h"

namespace emulator::nccl {

const char* NameOf(Kind kind);
std::string Describe(const Signature& signature);

struct Operation {
  bool Is(Kind kind) const { return signature.kind == kind; }
  bool PointToPoint() const { return Is(Kind::kSend) || Is(Kind::kRecv); }
  bool Reduces() const;

  // Of `count` elements.
  size_t BlockBytes() const;

  // Empty where this rank does not use the buffer.
  std::span<const char> Input() const;
  std::span<char> Output() const;

  Signature signature;
  const void* send = nullptr;
  void* receive = nullptr;
  int peer = 0;
  cudaStream_t stream = nullptr;
  CommunicatorPtr communicator;
};

// Fails for the arguments that NCCL refuses. Buffers that it would misuse are a violation.
ncclResult_t Validate(const Operation& operation);

// A violation if one writes what another touches, since a group's operations have no order.
void RequireIndependent(std::span<const Operation> grouped);

}  // namespace emulator::nccl
