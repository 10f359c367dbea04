#include "tests/emulator/nccl/operation.h"

#include <cstdint>

#include "tests/emulator/device_work.h"
#include "tests/emulator/nccl/reduce.h"
#include "tests/emulator/nccl/status.h"

namespace emulator::nccl {
namespace {

uintptr_t Address(const void* data) { return reinterpret_cast<uintptr_t>(data); }

bool Overlap(std::span<const char> a, std::span<const char> b) {
  return !a.empty() && !b.empty() && Address(a.data()) < Address(b.data()) + b.size() &&
         Address(b.data()) < Address(a.data()) + a.size();
}

bool InPlace(const Operation& operation) {
  const uintptr_t send = Address(operation.send);
  const uintptr_t receive = Address(operation.receive);
  const size_t own_block = operation.communicator->rank * operation.BlockBytes();
  if (operation.Is(Kind::kAllGather)) return send == receive + own_block;
  if (operation.Is(Kind::kReduceScatter)) return receive == send + own_block;
  return send == receive && !operation.Is(Kind::kAlltoAll);
}

bool CopiesOntoItself(const Operation& send, const Operation& receive) {
  const int self = send.communicator->rank;
  return send.Is(Kind::kSend) && receive.Is(Kind::kRecv) && send.peer == self &&
         receive.peer == self && send.send == receive.receive;
}

}  // namespace

const char* NameOf(Kind kind) {
  constexpr const char* kNames[] = {"ncclAllReduce", "ncclBroadcast",     "ncclReduce",
                                    "ncclAllGather", "ncclReduceScatter", "ncclAlltoAll",
                                    "ncclSend",      "ncclRecv"};
  return kNames[static_cast<int>(kind)];
}

std::string Describe(const Signature& signature) {
  return "count=" + std::to_string(signature.count) + " type=" + std::to_string(signature.type) +
         " op=" + std::to_string(signature.op) + " root=" + std::to_string(signature.root);
}

bool Operation::Reduces() const {
  return Is(Kind::kAllReduce) || Is(Kind::kReduce) || Is(Kind::kReduceScatter);
}

size_t Operation::BlockBytes() const {
  return signature.count * SizeOf(static_cast<ncclDataType_t>(signature.type));
}

std::span<const char> Operation::Input() const {
  if (Is(Kind::kRecv) || (Is(Kind::kBroadcast) && communicator->rank != signature.root)) return {};
  const int blocks = Is(Kind::kReduceScatter) || Is(Kind::kAlltoAll) ? communicator->ranks : 1;
  return {static_cast<const char*>(send), blocks * BlockBytes()};
}

std::span<char> Operation::Output() const {
  if (Is(Kind::kSend) || (Is(Kind::kReduce) && communicator->rank != signature.root)) return {};
  const int blocks = Is(Kind::kAllGather) || Is(Kind::kAlltoAll) ? communicator->ranks : 1;
  return {static_cast<char*>(receive), blocks * BlockBytes()};
}

ncclResult_t Validate(const Operation& operation) {
  const Signature& signature = operation.signature;
  const std::string name = NameOf(signature.kind);
  const auto below = [](int value, int limit) { return value >= 0 && value < limit; };
  if (!below(signature.type, ncclNumTypes)) return Fail(ncclInvalidArgument, name + ": bad type");
  if (!below(signature.op, ncclNumOps)) return Fail(ncclInvalidArgument, name + ": bad reduction");
  const int ranks = operation.communicator->ranks;
  if (!below(signature.root, ranks) || !below(operation.peer, ranks)) {
    return Fail(ncclInvalidArgument, name + ": the root or peer is not a rank");
  }
  const size_t size = SizeOf(static_cast<ncclDataType_t>(signature.type));
  if (size == 0) Violation(name + ": 8-bit floats are not emulated");
  if (signature.count > SIZE_MAX / size / ranks) Violation(name + ": the count overflows");
  const std::span<const char> input = operation.Input();
  const std::span<const char> output = operation.Output();
  RequireDeviceMemory(input.data(), input.size(), size, name + "'s send buffer");
  RequireDeviceMemory(output.data(), output.size(), size, name + "'s receive buffer");
  if (Overlap(input, output) && !InPlace(operation)) {
    Violation(name + "'s buffers overlap, and not in a way that counts as in place");
  }
  return ncclSuccess;
}

void RequireIndependent(std::span<const Operation> grouped) {
  for (const Operation& writer : grouped) {
    for (const Operation& other : grouped) {
      if (&writer == &other || CopiesOntoItself(other, writer)) continue;
      if (Overlap(writer.Output(), other.Input()) || Overlap(writer.Output(), other.Output())) {
        Violation(std::string(NameOf(writer.signature.kind)) + " writes memory that " +
                  NameOf(other.signature.kind) + " uses in the same group");
      }
    }
  }
}

}  // namespace emulator::nccl
