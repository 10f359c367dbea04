#pragma once

#include <string>

#include "base/files.h"

namespace shakedown {

// The server sets these keys, followed by a seat's name, as a client takes and leaves that seat.
constexpr const char* kJoinedPrefix = "joined.";
constexpr const char* kLeftPrefix = "left.";
constexpr size_t kMaxStoreMessageBytes = size_t{1} << 30;

// Keeps keys and values for the clients that know `token`, and returns once all that took a seat
// have left. The first value of a key stands, and a seat can be taken only once.
void ServeStore(const Descriptor& listener, const std::string& token);

}  // namespace shakedown
