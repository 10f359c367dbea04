#include "comm/tcp/remote_store.h"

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
    for (greeting_.reset(); !greeting_ && !severed(); pause(0)) Listen(kPauseSeconds);
    if (greeting_ && greeting_->verb == Message::Verb::kWelcome) return;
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

void RemoteStore::Ask(Message::Verb verb, const std::string& key) {
  if (watched_.insert(key).second) connection_->Send({verb, key});
}

void RemoteStore::Listen(double seconds) {
  pollfd socket = connection_->Interest();
  if (!severed()) poll(&socket, 1, static_cast<int>(1e3 * seconds));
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
    if (severed()) Fail(ErrorType::kUnavailable, "lost the connection to {}", address_.ToString());
    Listen(1);
  }
}

}  // namespace shakedown
