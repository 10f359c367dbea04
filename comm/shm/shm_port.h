#pragma once

#include <array>

#include "comm/process_group.h"
#include "comm/shm/shm_barrier.h"

namespace shakedown {

// One member's end of its messages, in shared memory. All zeros is its first state.
class ShmPort {
 public:
  // As ProcessGroup::SendReceive, on the ports of all the members.
  static void SendReceive(ShmPort* ports, int own, int to, ProcessGroup::Messages sent, int from,
                          ProcessGroup::Messages received, bool spin);

 private:
  static constexpr size_t kPieceBytes = 256 << 10;

  Doorbell bell_;
  // Whom the piece is for, counted from 1. That member sets it to 0 when it has taken the piece.
  alignas(64) std::atomic<int> addressee_;
  size_t message_bytes_;
  alignas(64) std::array<std::byte, kPieceBytes> piece_;
};

}  // namespace shakedown
