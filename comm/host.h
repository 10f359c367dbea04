// Tells which ranks run on the same host, and which network interface reaches the other hosts.

#pragma once

#include <string>

namespace shakedown {

// The same for processes that can share memory and loopback: one boot of one kernel, and the same
// namespaces. Names would not do, as containers repeat them.
std::string HostIdentity();

// The network interface to reach other hosts by: GLOO_SOCKET_IFNAME, or else the first network
// adapter that is up and has an IPv4 address. A bridge or tunnel is taken only if there is none,
// and one for containers or virtual machines only if it has the default route.
std::string ClusterInterface();

}  // namespace shakedown
