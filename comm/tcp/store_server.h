// Provides the server of the TCP rendezvous store, which admits only the clients that know the
// run's token. A key keeps the first value that it is given, and each member can join only once.

#pragma once

#include <string>

#include "base/files.h"

namespace shakedown {

// The server sets these keys, followed by a member's name, as that member joins and leaves.
constexpr const char* kJoinedPrefix = "joined.";
constexpr const char* kLeftPrefix = "left.";
constexpr size_t kMaxStoreMessageBytes = size_t{1} << 30;

// Serves clients on `listener`, and returns once all members have left.
void ServeStore(const Descriptor& listener, const std::string& token);

}  // namespace shakedown
