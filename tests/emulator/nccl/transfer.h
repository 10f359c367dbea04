#pragma once

#include <cstddef>
#include <vector>

#include "tests/emulator/nccl/operation.h"

namespace emulator::nccl {

// One run of an operation, a chunk at a time. For each chunk of a collective every rank posts to
// every other, even with no data, so that all of them notice a disagreement.
class Transfer {
 public:
  explicit Transfer(const Operation& operation);

  // Whether it got any further.
  bool Advance();

  bool Done() const;

  // The peers that held up the last Advance.
  const std::vector<int>& awaited() const { return awaited_; }

  const Operation& operation() const { return *operation_; }

 private:
  bool AdvanceCollective();
  bool AdvanceSend();
  bool AdvanceReceive();

  // The next chunk of what this rank gives `peer`. Null if it gives nothing.
  const char* ChunkFor(int peer) const;
  size_t ChunkBytes() const;
  void Post(Mailbox& mailbox, const char* chunk) const;
  void RequireAgreement(const Mailbox& mailbox, int peer) const;
  void Combine(const std::vector<const char*>& chunks) const;

  const Operation* operation_;
  size_t offset_ = 0;  // In each block.
  bool started_ = false;
  std::vector<bool> posted_;  // By peer, for the chunk at that offset.
  std::vector<int> awaited_;
};

}  // namespace emulator::nccl
