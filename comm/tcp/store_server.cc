#include "comm/tcp/store_server.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <vector>

#include "comm/tcp/connection.h"

namespace shakedown {
namespace {

using Verb = Message::Verb;

// The most that a client can make the server buffer before it has shown the token.
constexpr size_t kMaxHelloBytes = 1 << 16;

struct Client {
  Connection connection;
  bool admitted = false;
  std::string member;
  std::set<std::string> keys;
  std::vector<std::string> prefixes;

  bool Watches(const std::string& key) const {
    return keys.contains(key) ||
           std::ranges::any_of(prefixes, [&](const auto& start) { return key.starts_with(start); });
  }
};

class Server {
 public:
  Server(const Descriptor& listener, const std::string& token)
      : listener_(listener), token_(token) {}

  void Run() {
    while (members_joined_ == 0 || members_left_ < members_joined_) {
      std::vector<pollfd> sockets;
      for (const Client& client : clients_) sockets.push_back(client.connection.Interest());
      sockets.push_back({listener_.number(), POLLIN, 0});
      poll(sockets.data(), sockets.size(), -1);
      for (auto socket = sockets.begin(); Client & client : clients_) {
        if (socket++->revents != 0) Serve(client);
      }
      clients_.remove_if([](const Client& client) { return client.connection.closed(); });
      Descriptor fresh(accept4(listener_.number(), nullptr, nullptr, SOCK_NONBLOCK));
      if (fresh.number() >= 0) clients_.push_back({Connection(std::move(fresh), kMaxHelloBytes)});
    }
  }

 private:
  void Serve(Client& client) {
    while (const std::optional<Message> message = client.connection.Receive()) {
      if (client.admitted) {
        Answer(client, *message);
      } else {
        Greet(client, *message);
      }
    }
    if (!client.connection.closed() || client.member.empty()) return;
    ++members_left_;
    Set(kLeftPrefix + client.member, "");
  }

  void Greet(Client& client, const Message& hello) {
    const std::string& member = hello.value;
    const char* const refusal = hello.verb != Verb::kHello ? "it speaks another protocol"
                                : hello.key != token_      ? "it belongs to another run"
                                : entries_.contains(kJoinedPrefix + member)
                                    ? "this rank has joined it already"
                                    : nullptr;
    if (refusal != nullptr) {
      client.connection.Send({Verb::kRefusal, "", refusal});
      return client.connection.Close();
    }
    client.admitted = true;
    client.connection.AllowUpTo(kMaxStoreMessageBytes);
    client.connection.Send({Verb::kWelcome});
    if (member.empty()) return;
    client.member = member;
    ++members_joined_;
    Set(kJoinedPrefix + member, "");
  }

  void Answer(Client& client, const Message& request) {
    if (request.verb == Verb::kEntry) return Set(request.key, request.value);
    const bool exact = request.verb == Verb::kWatch;
    if (exact) {
      client.keys.insert(request.key);
    } else {
      client.prefixes.push_back(request.key);
    }
    for (auto entry = entries_.lower_bound(request.key); entry != entries_.end(); ++entry) {
      if (exact ? entry->first != request.key : !entry->first.starts_with(request.key)) break;
      client.connection.Send({Verb::kEntry, entry->first, entry->second});
    }
  }

  void Set(const std::string& key, const std::string& value) {
    if (!entries_.emplace(key, value).second) return;
    for (Client& client : clients_) {
      if (client.Watches(key)) client.connection.Send({Verb::kEntry, key, value});
    }
  }

  const Descriptor& listener_;
  const std::string& token_;
  std::list<Client> clients_;
  std::map<std::string, std::string> entries_;
  int members_joined_ = 0;
  int members_left_ = 0;
};

}  // namespace

void ServeStore(const Descriptor& listener, const std::string& token) {
  // Each rank has two connections, and the usual soft limit is 1024.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  Server(listener, token).Run();
}

}  // namespace shakedown
