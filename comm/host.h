#pragma once

#include <string>

namespace shakedown {

// The same for processes that can share memory and loopback: one boot of one kernel, and the same
// namespaces. Names would not do, as containers repeat them.
std::string HostIdentity();

// The network interface to reach other hosts by: GLOO_SOCKET_IFNAME, or else the first that is up,
// has an IPv4 address, and is neither loopback nor a container's or virtual machine's bridge.
std::string ClusterInterface();

}  // namespace shakedown
