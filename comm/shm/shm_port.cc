#include "comm/shm/shm_port.h"

#include <algorithm>

namespace shakedown {
namespace {

// A place in a list of messages.
struct Cursor {
  ProcessGroup::Messages messages;
  size_t offset = 0;

  bool done() const { return messages.empty(); }

  std::span<std::byte> Take(size_t most) {
    const std::span<std::byte> rest = messages.front().subspan(offset);
    const std::span<std::byte> piece = rest.first(std::min(most, rest.size()));
    offset += piece.size();
    if (piece.size() == rest.size()) *this = {messages.subspan(1)};
    return piece;
  }
};

}  // namespace

void ShmPort::SendReceive(ShmPort* ports, int own, int to, ProcessGroup::Messages sent, int from,
                          ProcessGroup::Messages received, bool spin) {
  ShmPort& ours = ports[own];
  ShmPort& theirs = ports[from];
  Cursor out{sent};
  Cursor in{received};
  while (true) {
    const uint32_t heard = ours.bell_.rings();
    if (!out.done() && ours.addressee_ == 0) {
      ours.message_bytes_ = out.messages.front().size();
      std::ranges::copy(out.Take(kPieceBytes), ours.piece_.begin());
      ours.addressee_ = to + 1;
      ports[to].bell_.Ring();
    }
    if (!in.done() && theirs.addressee_ == own + 1) {
      Require(
          theirs.message_bytes_ == in.messages.front().size(),
          "the group's messages do not match: member {} sends {} bytes, and member {} expects {}",
          from, theirs.message_bytes_, own, in.messages.front().size());
      const std::span<std::byte> piece = in.Take(kPieceBytes);
      std::copy_n(theirs.piece_.begin(), piece.size(), piece.begin());
      theirs.addressee_ = 0;
      theirs.bell_.Ring();
    }
    if (out.done() && in.done() && ours.addressee_ == 0) return;
    ours.bell_.Wait(heard, spin);
  }
}

}  // namespace shakedown
