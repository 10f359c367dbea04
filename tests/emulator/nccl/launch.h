#pragma once

#include <vector>

#include "tests/emulator/nccl/operation.h"
#include "tests/emulator/nccl/transfer.h"

namespace emulator::nccl {

// Each of them once.
std::vector<CommunicatorPtr> CommunicatorsOf(const std::vector<Operation>& operations);

// Stands for the kernel that runs one operation, or all those of a group.
class Launch {
 public:
  Launch(std::vector<Operation> operations, bool captured);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  // False while a peer holds it up. If that peer is gone, that lasts until an abort.
  bool Run();

 private:
  bool Begin();
  bool Advance();
  void NoticeLostPeers();

  const std::vector<Operation> operations_;
  const std::vector<CommunicatorPtr> communicators_;
  const bool captured_;
  std::vector<Transfer> transfers_;  // The unfinished ones of this run.
};

}  // namespace emulator::nccl
