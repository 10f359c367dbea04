#pragma once

#include <string>

#include "base/files.h"

namespace shakedown {

// The server sets these keys, followed by a member's name, as that member joins and leaves.
constexpr const char* kJoinedPrefix = "joined.";
constexpr const char* kLeftPrefix = "left.";
constexpr size_t kMaxStoreMessageBytes = size_t{1} << 30;

// Keeps keys and values for the clients that know `token`, and returns once all members
// have left. The first value of a key stands, and a member can join only once.
void ServeStore(const Descriptor& listener, const std::string& token);

}  // namespace shakedown
