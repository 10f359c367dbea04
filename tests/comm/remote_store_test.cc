#include "comm/tcp/remote_store.h"

#include <netinet/in.h>

#include <future>

#include "comm/tcp/store_server.h"
#include "tests/support/assertions.h"

namespace shakedown {
namespace {

class RemoteStores : public testing::Test {
 protected:
  RemoteStores() {
    sockaddr_in bound{};
    socklen_t size = sizeof bound;
    getsockname(listener_.number(), reinterpret_cast<sockaddr*>(&bound), &size);
    address_.port = ntohs(bound.sin_port);
    server_ = std::async(std::launch::async, [&] { ServeStore(listener_, "ours"); });
    first_ = Join("ours", "0");
  }

  std::unique_ptr<RemoteStore> Join(const std::string& token, const std::string& launch) const {
    return std::make_unique<RemoteStore>(address_, token, launch, [](double /*seconds*/) {});
  }

  Address address_{"127.0.0.1"};
  Descriptor listener_ = Listen(address_);
  std::future<void> server_;
  std::unique_ptr<RemoteStore> first_;
};

TEST_F(RemoteStores, KeepTheFirstValueOfAnySizeAndTellWhoLeft) {
  std::unique_ptr<RemoteStore> second = Join("ours", "1");
  const std::string large = std::string(9 << 20, '\0') + "end";
  second->Set("key", large);
  EXPECT_TRUE(first_->Wait("key") == large);
  first_->Set("key", "later");
  EXPECT_TRUE(second->Wait("key") == large);
  second.reset();
  EXPECT_EQ(first_->Wait("left.1"), "");

  const std::unique_ptr<RemoteStore> worker = Join("ours", "");
  first_.reset();
  EXPECT_ERROR(kUnavailable, "lost the connection", worker->Wait("never"));
}

TEST_F(RemoteStores, RefuseStrangersAndGoOn) {
  EXPECT_ERROR(kAlreadyExists, "belongs to another run", Join("theirs", "1"));
  EXPECT_ERROR(kAlreadyExists, "has joined it already", Join("ours", "0"));
  const Descriptor browser = Connect(address_, 60).value();
  browser.Write("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "the socket");
  Connection intruder(Connect(address_, 60).value(), 1000);
  intruder.Send({Message::Verb::kEntry, "key", "theirs"});
  while (!intruder.closed()) intruder.Receive();
  first_->Set("key", "ours");
  EXPECT_EQ(first_->Wait("key"), "ours");
}

TEST(Addresses, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(Address::Parse("node-1:29400").host, "node-1");
  EXPECT_EQ(Address::Parse("[::1]:7").host, "::1");
  EXPECT_EQ(Address::Parse("[::1]:7").ToString(), "[::1]:7");
  for (const char* text : {"node", ":80", "node:", "node:70000", "node:http"})
    EXPECT_ERROR(kInvalidArgument, "is not HOST:PORT", Address::Parse(text));
}

TEST(Addresses, AreLoopbackOnlyIfNoOtherHostCanReachThem) {
  for (const char* text : {"localhost:1", "127.0.0.1:1", "127.1.2.3:1", "[::1]:1"})
    EXPECT_TRUE(Address::Parse(text).IsLoopback()) << text;
  for (const char* text : {"node-1:1", "0.0.0.0:1", "10.0.0.127:1", "[::]:1", "127.example:1"})
    EXPECT_FALSE(Address::Parse(text).IsLoopback()) << text;
}

}  // namespace
}  // namespace shakedown
