#include "comm/host.h"

#include <sched.h>

#include <future>

#include "tests/support/command.h"

namespace shakedown {
namespace {

class Interfaces : public CommandTest {
 protected:
  bool Ip(const std::string& arguments) const {
    return Run("/usr/bin/env ip " + arguments).status == 0;
  }

  // A bridge gets a port, without which it has no carrier.
  void Add(const std::string& name, const std::string& type) {
    const int number = ++added_;
    const std::string end = type == "bridge" ? fmt::format("port{}", number) : name;
    Strings commands = {fmt::format("link add {} up type veth peer name peer{}", end, number),
                        fmt::format("link set peer{} up", number)};
    if (type == "bridge") {
      commands.push_back(fmt::format("link add {} up type bridge", name));
      commands.push_back(fmt::format("link set {} master {}", end, name));
    }
    commands.push_back(fmt::format("address add 10.77.{}.1/24 dev {}", number, name));
    for (const std::string& command : commands) EXPECT_TRUE(Ip(command)) << command;
    Await([&] { return Contains(Run("/usr/bin/env ip link show " + name).out, "state UP"); });
  }

 private:
  int added_ = 0;
};

TEST_F(Interfaces, AnAdapterComesBeforeAnyBridgeAndGuestsBridgesNever) {
  SetVariable("GLOO_SOCKET_IFNAME", "");
  // Only this thread, and what it starts, enters the new network namespace.
  const bool possible =
      std::async(std::launch::async, [&] {
        if (unshare(CLONE_NEWNET) != 0 || !Ip("link add spare type bridge")) return false;
        for (const char* name : {"br-3f2a9c1d7e55", "cni0", "docker0"}) Add(name, "bridge");
        EXPECT_ERROR(kNotFound, "name one in GLOO_SOCKET_IFNAME", ClusterInterface());
        Add("lab", "bridge");
        EXPECT_EQ(ClusterInterface(), "lab");
        Add("br-ex", "bridge");
        EXPECT_TRUE(Ip("route add default dev br-ex"));
        EXPECT_EQ(ClusterInterface(), "br-ex");
        Add("eth0", "veth");
        EXPECT_EQ(ClusterInterface(), "eth0");
        return true;
      }).get();
  if (!possible) GTEST_SKIP() << "no network namespace can be made here";
}

}  // namespace
}  // namespace shakedown
