#include "comm/shm/shared_file.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace shakedown {
namespace {

// A name in Linux's abstract namespace, which starts with a zero byte.
class AbstractAddress {
 public:
  explicit AbstractAddress(const std::string& name)
      : size_(offsetof(sockaddr_un, sun_path) + 1 +
              name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1)) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

// A message of one byte, with room for one descriptor.
struct Envelope {
  Envelope() = default;
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

Descriptor UnixSocket() {
  Descriptor made(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (made.number() < 0) throw SystemError(errno, "cannot make a socket for sharing memory");
  return made;
}

// Abstract sockets have no permissions, so each side checks the other.
bool IsOwnUser(const Descriptor& peer) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  return getsockopt(peer.number(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0 &&
         credentials.uid == geteuid();
}

}  // namespace

void OfferFile(const Descriptor& file, int takers, Store& store, const std::string& key) {
  if (takers == 0) return;
  const std::string name = "shakedown-" + RandomToken();
  const AbstractAddress address(name);
  const Descriptor listener = UnixSocket();
  if (bind(listener.number(), address.get(), address.size()) != 0 ||
      listen(listener.number(), SOMAXCONN) != 0) {
    throw SystemError(errno, "cannot offer shared memory");
  }
  store.Set(key, name);

  Envelope envelope;
  cmsghdr* const header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = file.number();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  while (takers > 0) {
    const Descriptor peer(
        static_cast<int>(TEMP_FAILURE_RETRY(accept4(listener.number(), {}, {}, SOCK_CLOEXEC))));
    if (peer.number() < 0) throw SystemError(errno, "cannot offer shared memory");
    if (!IsOwnUser(peer)) continue;
    if (TEMP_FAILURE_RETRY(sendmsg(peer.number(), &envelope.message, MSG_NOSIGNAL)) == 1) {
      --takers;
    } else if (errno != EPIPE) {
      throw SystemError(errno, "cannot pass on shared memory");
    }
  }
}

Descriptor TakeOfferedFile(Store& store, const std::string& key) {
  const AbstractAddress address(store.Wait(key));
  const Descriptor peer = UnixSocket();
  Envelope envelope;
  const bool received =
      TEMP_FAILURE_RETRY(connect(peer.number(), address.get(), address.size())) == 0 &&
      IsOwnUser(peer) &&
      TEMP_FAILURE_RETRY(recvmsg(peer.number(), &envelope.message, MSG_CMSG_CLOEXEC)) == 1;
  const cmsghdr* const header = received ? CMSG_FIRSTHDR(&envelope.message) : nullptr;
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) {
    Fail(ErrorType::kUnavailable,
         "cannot reach the group's first member: it has ended, or runs on another host or as "
         "another user");
  }
  int number = -1;
  std::memcpy(&number, CMSG_DATA(header), sizeof number);
  return Descriptor(number);
}

}  // namespace shakedown
