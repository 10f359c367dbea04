#include "comm/tcp/connection.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/strings.h"

namespace shakedown {
namespace {

struct Header {
  Message::Verb verb;
  uint32_t key_bytes;
  uint64_t value_bytes;
};

using Candidates = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Candidates Resolve(const Address& address, int flags, int family = AF_UNSPEC) {
  const addrinfo hints{
      .ai_flags = flags | AI_NUMERICSERV, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int failure =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  return {failure == 0 ? list : nullptr, freeaddrinfo};
}

Candidates ResolveOrFail(const Address& address) {
  Candidates found = Resolve(address, 0);
  if (!found) Fail(ErrorType::kUnavailable, "the host name {} cannot be resolved", address.host);
  return found;
}

Descriptor SocketFor(const addrinfo& where) {
  return Descriptor(socket(where.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void TurnOn(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.number(), level, option, &on, sizeof on);
}

bool IsOnLoopback(const addrinfo& where) {
  if (where.ai_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(where.ai_addr)->sin6_addr);
  const in_addr_t number =
      ntohl(reinterpret_cast<const sockaddr_in*>(where.ai_addr)->sin_addr.s_addr);
  return number >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

Candidates WhereToListen(const Address& address) {
  if (Candidates number = Resolve(address, AI_NUMERICHOST)) return number;
  if (address.IsLoopback()) return ResolveOrFail({"127.0.0.1", address.port});
  const Candidates named = Resolve({address.host, 0}, 0, AF_INET);
  if (named && named->ai_next == nullptr && !IsOnLoopback(*named) &&
      bind(SocketFor(*named).number(), named->ai_addr, named->ai_addrlen) == 0) {
    if (Candidates own = Resolve(address, 0, AF_INET)) return own;
  }
  return ResolveOrFail({"0.0.0.0", address.port});
}

}  // namespace

Address Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  const int64_t port =
      colon == std::string_view::npos ? 0 : ParseInt(text.substr(colon + 1)).value_or(0);
  Require(colon > 0 && port > 0 && port <= UINT16_MAX, "'{}' is not HOST:PORT", text);
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {std::string(host), static_cast<int>(port)};
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool Address::IsLoopback() const {
  const Candidates number = Resolve(*this, AI_NUMERICHOST);
  return number ? IsOnLoopback(*number) : host == "localhost";
}

Descriptor Listen(const Address& address) {
  const Candidates where = WhereToListen(address);
  Descriptor socket = SocketFor(*where);
  // The last run's connections may still be closing.
  TurnOn(socket, SOL_SOCKET, SO_REUSEADDR);
  if (bind(socket.number(), where->ai_addr, where->ai_addrlen) != 0 ||
      listen(socket.number(), SOMAXCONN) != 0) {
    Fail(ErrorType::kUnavailable, "{}; give another --rendezvous",
         SystemError(errno, "cannot listen on " + address.ToString()).what());
  }
  return socket;
}

std::optional<Descriptor> Connect(const Address& address, double seconds) {
  const Candidates candidates = ResolveOrFail(address);
  for (const addrinfo* where = candidates.get(); where != nullptr; where = where->ai_next) {
    Descriptor socket = SocketFor(*where);
    if (connect(socket.number(), where->ai_addr, where->ai_addrlen) != 0 && errno != EINPROGRESS)
      continue;
    pollfd writable{socket.number(), POLLOUT, 0};
    if (poll(&writable, 1, static_cast<int>(1e3 * seconds)) == 1 && writable.revents == POLLOUT)
      return socket;
  }
  return std::nullopt;
}

Connection::Connection(Descriptor socket, size_t most_bytes)
    : socket_(std::move(socket)), most_bytes_(most_bytes) {
  TurnOn(socket_, IPPROTO_TCP, TCP_NODELAY);
}

void Connection::Send(const Message& message) {
  const Header header{message.verb, static_cast<uint32_t>(message.key.size()),
                      message.value.size()};
  outgoing_.append(reinterpret_cast<const char*>(&header), sizeof header);
  outgoing_.append(message.key).append(message.value);
  Flush();
}

// A failure shows when the socket is read, after whatever came before it.
void Connection::Flush() {
  while (HasUnsent()) {
    const ssize_t count =
        send(socket_.number(), &outgoing_[sent_], outgoing_.size() - sent_, MSG_NOSIGNAL);
    if (count < 0 && errno == EAGAIN) return;
    sent_ = count < 0 ? outgoing_.size() : sent_ + count;
  }
  outgoing_.clear();
  sent_ = 0;
}

std::optional<Message> Connection::TakeMessage() {
  Header header{};
  if (incoming_.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, incoming_.data(), sizeof header);
  if (header.key_bytes > most_bytes_ || header.value_bytes > most_bytes_ - header.key_bytes) {
    Close();
    return std::nullopt;
  }
  const size_t end = sizeof header + header.key_bytes + header.value_bytes;
  if (incoming_.size() < end) return std::nullopt;
  Message message{header.verb, incoming_.substr(sizeof header, header.key_bytes),
                  incoming_.substr(sizeof header + header.key_bytes, header.value_bytes)};
  incoming_.erase(0, end);
  return message;
}

std::optional<Message> Connection::Receive() {
  Flush();
  std::array<char, 1 << 14> chunk{};
  while (true) {
    if (std::optional<Message> message = TakeMessage()) return message;
    if (closed()) return std::nullopt;
    const ssize_t count = recv(socket_.number(), chunk.data(), chunk.size(), 0);
    if (count < 0 && errno == EAGAIN) return std::nullopt;
    if (count <= 0) Close();
    if (count > 0) incoming_.append(chunk.data(), count);
  }
}

pollfd Connection::Interest() const {
  return {socket_.number(), static_cast<int16_t>(POLLIN | (HasUnsent() ? POLLOUT : 0)), 0};
}

}  // namespace shakedown
