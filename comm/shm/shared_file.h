#pragma once

#include <string>

#include "comm/store.h"

namespace shakedown {

// An open file goes from one process to others of the same user on its host, over a Unix socket
// that has no name in the file system. Unlike /proc/PID/fd, that works across user namespaces, as
// between rootless containers.

// Returns once `takers` processes have been sent the file.
void OfferFile(const Descriptor& file, int takers, Store& store, const std::string& key);
// Throws UnavailableError if the offer cannot be reached.
Descriptor TakeOfferedFile(Store& store, const std::string& key);

}  // namespace shakedown
