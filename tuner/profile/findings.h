// Says in a few sentences what a profile shows, the most pressing first.

#pragma once

#include "tuner/profile/profile.h"

namespace shakedown {

struct ProfileFinding {
  // "failure", "numerics", "straggler", "communication", "time", "roofline", "memory", "fallbacks"
  // or "caveat".
  std::string kind;
  std::string text;
};

std::vector<ProfileFinding> FindingsOf(const ProfileReport& report);

// Such as "1.234" for 0.001234 seconds, and "12.3%" for 0.123.
std::string InMilliseconds(double seconds);
std::string InPercent(double share);
// "optimizer_state" becomes "optimizer state".
std::string WithSpaces(std::string key);

}  // namespace shakedown
