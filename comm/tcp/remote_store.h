#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "comm/store.h"
#include "comm/tcp/connection.h"

namespace shakedown {

// A client of ServeStore. Set and Wait throw UnavailableError once the server is gone.
class RemoteStore : public Store {
 public:
  // Tries until it is admitted, since the server may not have started, or may be an earlier run's
  // that is ending. `pause(seconds)` is called between attempts, and throws to give up.
  RemoteStore(const Address& address, const std::string& token, const std::string& member,
              const std::function<void(double)>& pause);

  void Set(const std::string& key, const std::string& value) override;
  std::string Wait(const std::string& key) override;

  // The calls below never wait for the server longer than they are told to.
  void Post(const std::string& key, const std::string& value);
  void Watch(const std::string& key) { Ask(Message::Verb::kWatch, key); }
  void WatchPrefix(const std::string& prefix) { Ask(Message::Verb::kWatchPrefix, prefix); }
  // Takes in what the server has sent, or sends within the time.
  void Listen(double seconds);
  // The watched entries that have come.
  const std::map<std::string, std::string>& entries() const { return entries_; }
  bool severed() const { return connection_->closed(); }

 private:
  void Ask(Message::Verb verb, const std::string& key);
  void ListenUntil(const std::function<bool()>& done);

  Address address_;
  std::optional<Connection> connection_;
  std::optional<Message> greeting_;
  std::set<std::string> watched_;
  std::map<std::string, std::string> entries_;
};

}  // namespace shakedown
