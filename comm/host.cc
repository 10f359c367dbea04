#include "comm/host.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/process_identity.h"
#include "base/strings.h"

namespace shakedown {
namespace {

// How likely an interface is to lead to the other hosts, best first.
enum class Prospect { kAdapter, kRoutedVirtual, kVirtual, kNoCarrier, kNone };

// The kernel's name for the driver, such as "bridge". Unlike /sys, it is right in any namespace.
std::string DriverOf(const std::string& name) {
  const Descriptor any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ethtool_drvinfo info{.cmd = ETHTOOL_GDRVINFO};
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&info);
  return ioctl(any.number(), SIOCETHTOOL, &request) == 0 ? info.driver : "";
}

bool HasDefaultRoute(const std::string& name) {
  std::ifstream routes("/proc/thread-self/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string interface;
    std::string destination;
    std::istringstream(line) >> interface >> destination;
    if (interface == name && destination == "00000000") return true;
  }
  return false;
}

// The networks that Docker, Podman, Kubernetes, LXC and libvirt make for a host's own guests.
bool IsForGuests(const std::string& name) {
  constexpr std::array kPrefixes = {"docker", "br-",   "podman", "cni",   "flannel", "cilium",
                                    "cali",   "kube-", "lxcbr",  "lxdbr", "virbr"};
  return std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
}

Prospect ProspectOf(const ifaddrs& entry) {
  if (entry.ifa_addr == nullptr || entry.ifa_addr->sa_family != AF_INET ||
      (entry.ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) {
    return Prospect::kNone;
  }
  const std::string name = entry.ifa_name;
  // OpenStack and OpenShift keep the host's own address on br-ex.
  if (IsForGuests(name)) return HasDefaultRoute(name) ? Prospect::kRoutedVirtual : Prospect::kNone;
  if ((entry.ifa_flags & IFF_RUNNING) == 0) return Prospect::kNoCarrier;
  const std::string driver = DriverOf(name);
  const bool is_virtual = (entry.ifa_flags & (IFF_POINTOPOINT | IFF_NOARP)) != 0 ||
                          driver == "bridge" || driver == "openvswitch" || driver == "vxlan";
  if (!is_virtual) return Prospect::kAdapter;
  return HasDefaultRoute(name) ? Prospect::kRoutedVirtual : Prospect::kVirtual;
}

}  // namespace

std::string HostIdentity() {
  std::string identity = BootId();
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
  std::map<Prospect, std::string> first_with;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next)
    first_with.emplace(ProspectOf(*entry), entry->ifa_name);
  first_with.erase(Prospect::kNone);
  if (!first_with.empty()) return first_with.begin()->second;
  Fail(ErrorType::kNotFound,
       "the ranks are on several hosts, and this one has no network interface that is up and leads "
       "to other hosts; name one in GLOO_SOCKET_IFNAME");
}

}  // namespace shakedown
