// Provides the TCP sockets and the message protocol of the rendezvous store. No call on a
// Connection blocks, so its owner must poll the socket and call Receive to make progress.

#pragma once

#include <poll.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"

namespace shakedown {

struct Address {
  std::string host;
  int port = 0;

  // "HOST:PORT", with an IPv6 address in brackets.
  static Address Parse(std::string_view text);
  std::string ToString() const;
  // Whether the host is localhost or a loopback number, so that no other host can reach it.
  bool IsLoopback() const;
};

// Listens on the address. A host name may resolve differently on other hosts, so it listens on all
// interfaces if the name resolves here to loopback, to several addresses or to none of this host's.
// localhost always means loopback.
Descriptor Listen(const Address& address);
// Empty if nothing accepts within the time.
std::optional<Descriptor> Connect(const Address& address, double seconds);

// What a store's server and its clients say to each other.
struct Message {
  // The value is the version of the protocol too.
  enum class Verb : uint32_t {
    kHello = 0x53440100,  // the run's token, and a member name or none
    kWelcome,
    kRefusal,  // the reason is the value
    kEntry,    // to the server, sets a key unless it is set; from it, a key that is watched
    kWatch,    // a key
    kWatchPrefix,
  };

  Verb verb{};
  std::string key;
  std::string value;
};

// Sends and receives messages over a socket.
class Connection {
 public:
  // It closes on a message that has more than `most_bytes`.
  Connection(Descriptor socket, size_t most_bytes);

  void AllowUpTo(size_t most_bytes) { most_bytes_ = most_bytes; }
  void Send(const Message& message);
  // Also goes on with what is still to be sent.
  std::optional<Message> Receive();

  // Messages that came before may still be waiting.
  bool closed() const { return socket_.number() < 0; }
  void Close() { socket_ = {}; }
  bool HasUnsent() const { return sent_ < outgoing_.size(); }
  pollfd Interest() const;

 private:
  void Flush();
  std::optional<Message> TakeMessage();

  Descriptor socket_;
  size_t most_bytes_;
  std::string incoming_;
  std::string outgoing_;
  size_t sent_ = 0;
};

}  // namespace shakedown
