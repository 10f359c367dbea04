#include "tuner/trial/clock_offset.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/clock.h"

namespace shakedown {

double OffsetToFirstClock(ProcessGroup& ranks) {
  constexpr int kRoundTrips = 12;
  double time = 0;
  const std::array<std::span<std::byte>, 1> message = {std::as_writable_bytes(std::span(&time, 1))};
  if (ranks.index() == 0) {
    for (int peer = 1; peer < ranks.size(); ++peer) {
      for (int trip = 0; trip < kRoundTrips; ++trip) {
        ranks.SendReceive(peer, {}, peer, message);
        time = Now();
        ranks.SendReceive(peer, message, peer, {});
      }
    }
    return 0;
  }
  // The first member read its clock after the question had left, and before the answer was here.
  double least = -HUGE_VAL;
  double most = HUGE_VAL;
  for (int trip = 0; trip < kRoundTrips; ++trip) {
    const double asked = Now();
    ranks.SendReceive(0, message, 0, {});
    ranks.SendReceive(0, {}, 0, message);
    least = std::max(least, time - Now());
    most = std::min(most, time - asked);
  }
  return least <= 0 && most >= 0 ? 0 : (least + most) / 2;
}

}  // namespace shakedown
