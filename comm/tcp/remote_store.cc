#include "comm/tcp/remote_store.h"

#include <algorithm>
#include "base/clock.h"
#include "base/error.h"
#include "comm/tcp/store_server.h"

namespace shakedown {

RemoteStore::RemoteStore(const Address& address, const std::string& token,
                         const std::string& member, const std::function<void(double)>& pause)
    : address_(address) {
  constexpr double kConnectSeconds = 1;
  constexpr double kPauseSeconds = 0.02;
  constexpr int kMostRefusals = 75;
  for (int refusals = 0;; pause(kPauseSeconds)) {
    std::optional<Descriptor> socket = Connect(address, kConnectSeconds);
    if (!socket) continue;
    connection_.emplace(*std::move(socket), kMaxStoreMessageBytes);
    connection_->Send({Message::Verb::kHello, token, member});
    for (greeting_.reset(); !greeting_ && !IsSevered(); pause(0)) Listen(kPauseSeconds);
    if (greeting_ && greeting_->verb == Message::Verb::kWelcome) {
      if (member.empty()) return;
      WatchPrefix(kJoinedPrefix);
      WatchPrefix(kLeftPrefix);
      return;
    }
    if (greeting_ && greeting_->verb == Message::Verb::kRefusal && ++refusals > kMostRefusals) {
      Fail(ErrorType::kAlreadyExists, "the run at {} refuses this rank: {}", address.ToString(),
           greeting_->value);
    }
  }
}

void RemoteStore::Set(const std::string& key, const std::string& value) {
  Post(key, value);
  ListenUntil([&] { return !connection_->HasUnsent(); });
}

std::string RemoteStore::Wait(const std::string& key) {
  Watch(key);
  ListenUntil([&] { return entries_.contains(key); });
  return entries_[key];
}

void RemoteStore::Post(const std::string& key, const std::string& value) {
  connection_->Send({Message::Verb::kEntry, key, value});
}

std::optional<std::string> RemoteStore::Claim(const std::string& key, const std::string& value) {
  constexpr double kAnswerSeconds = 1;
  Post(key, value);
  Watch(key);
  for (const double end = Now() + kAnswerSeconds; !entries_.contains(key); Listen(0.05)) {
    if (IsSevered() || Now() > end) return std::nullopt;
  }
  return entries_.at(key);
}

std::optional<std::string> RemoteStore::Find(const std::string& key) {
  const auto covers = [&](const std::string& prefix) { return key.starts_with(prefix); };
  if (std::ranges::none_of(watched_prefixes_, covers)) {
    Watch(key);
    Listen(0);
  }
  const auto found = entries_.find(key);
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

// The server answers in order, so once the marker is back the earlier entries have all come.
bool RemoteStore::WatchAll(const std::string& prefix) {
  const std::string marker = "watching." + prefix;
  if (!watched_.contains(marker)) {
    WatchPrefix(prefix);
    Post(marker, "");
  }
  return Find(marker).has_value();
}

Membership RemoteStore::MembershipOf(int member) {
  if (entries_.contains(kLeftPrefix + std::to_string(member))) return Membership::kLeft;
  return entries_.contains(kJoinedPrefix + std::to_string(member)) ? Membership::kPresent
                                                                   : Membership::kAbsent;
}

void RemoteStore::Watch(const std::string& key) {
  if (watched_.insert(key).second) connection_->Send({Message::Verb::kWatch, key});
}

void RemoteStore::WatchPrefix(const std::string& prefix) {
  watched_prefixes_.push_back(prefix);
  connection_->Send({Message::Verb::kWatchPrefix, prefix});
}

void RemoteStore::Listen(double seconds) {
  pollfd socket = connection_->Interest();
  if (!IsSevered()) poll(&socket, 1, static_cast<int>(1e3 * seconds));
  while (std::optional<Message> message = connection_->Receive()) {
    if (message->verb == Message::Verb::kEntry) {
      entries_.emplace(std::move(message->key), std::move(message->value));
    } else {
      greeting_ = std::move(message);
    }
  }
}

void RemoteStore::ListenUntil(const std::function<bool()>& done) {
  while (!done()) {
    if (IsSevered())
      Fail(ErrorType::kUnavailable, "lost the connection to {}", address_.ToString());
    Listen(1);
  }
}

}  // namespace shakedown
