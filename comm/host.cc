#include "comm/host.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <fstream>
#include <memory>

#include "graph/error.h"
#include "graph/files.h"
#include "graph/strings.h"

namespace shakedown {

std::string HostIdentity() {
  std::string identity;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  std::error_code unsupported;
  for (const char* space : {"/proc/self/ns/net", "/proc/self/ns/pid"})
    identity += fs::read_symlink(space, unsupported).string();
  return identity;
}

std::string ClusterInterface() {
  if (const char* const named = std::getenv("GLOO_SOCKET_IFNAME");
      named != nullptr && *named != 0) {
    // PyTorch takes a list.
    std::string first = Split(named, ',').front();
    if (if_nametoindex(first.c_str()) != 0) return first;
    Fail(ErrorType::kNotFound, "GLOO_SOCKET_IFNAME names {}, and this host has no such interface",
         first);
  }
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw SystemError(errno, "cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    std::string name = entry->ifa_name;
    const bool usable = entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
                        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (usable && !name.starts_with("docker") && !name.starts_with("virbr")) return name;
  }
  Fail(ErrorType::kNotFound,
       "the ranks are on several hosts, and this one has no network interface that is up; name one "
       "in GLOO_SOCKET_IFNAME");
}

}  // namespace shakedown
