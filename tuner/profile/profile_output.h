// Formats a profile for a terminal, as JSON, and as one HTML page that needs no other file.
// docs/profiling.md explains the keys. `top` is the number of rows that a long table shows; the
// JSON has them all.

#pragma once

#include "tuner/profile/profile.h"

namespace shakedown {

std::string ToText(const ProfileReport& report, size_t top);
std::string ToJson(const ProfileReport& report);
std::string ProfilePage(const ProfileReport& report, size_t top);

// Refuses a path at which the page could not be written, or would replace anything but such a page.
void RequireRoomForPage(const fs::path& file);

}  // namespace shakedown
