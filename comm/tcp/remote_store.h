// Implements Store as a client of the TCP server in comm/tcp/store_server.h. Set and Wait throw
// UnavailableError once the server is gone.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "base/strings.h"
#include "comm/store.h"
#include "comm/tcp/connection.h"

namespace shakedown {

class RemoteStore : public Store {
 public:
  // Tries until it is admitted, since the server may not have started, or may be an earlier run's
  // that is ending. `pause(seconds)` is called between attempts, and throws to give up.
  RemoteStore(const Address& address, const std::string& token, const std::string& member,
              const std::function<void(double)>& pause);

  void Set(const std::string& key, const std::string& value) override;
  std::string Wait(const std::string& key) override;

  void Post(const std::string& key, const std::string& value) override;
  std::optional<std::string> Claim(const std::string& key, const std::string& value) override;
  std::optional<std::string> Find(const std::string& key) override;
  bool WatchAll(const std::string& prefix) override;
  Membership MembershipOf(int member) override;
  bool IsSevered() const override { return connection_->closed(); }

 private:
  void Watch(const std::string& key);
  void WatchPrefix(const std::string& prefix);
  // Takes in what the server has sent, or sends within the time.
  void Listen(double seconds);
  void ListenUntil(const std::function<bool()>& done);

  Address address_;
  std::optional<Connection> connection_;
  std::optional<Message> greeting_;
  std::set<std::string> watched_;
  Strings watched_prefixes_;
  std::map<std::string, std::string> entries_;
};

}  // namespace shakedown
