#pragma once

#include "base/process.h"
#include "comm/tcp/remote_store.h"
#include "tuner/launch/meeting.h"

namespace shakedown {

// A meeting for hosts that share no folder. Rank 0 serves it at `address`, from a process of its
// own, and each rank writes the result to its own file.
class AddressMeeting : public Meeting {
 public:
  // Throws UnavailableError if nothing has answered after `patience` seconds, and
  // AlreadyExistsError if what answers is the run of another `job`.
  AddressMeeting(Address address, fs::path result_file, int rank, int world_size, std::string job,
                 double patience, const SignalGate& gate);
  AddressMeeting(const AddressMeeting&) = delete;
  AddressMeeting& operator=(const AddressMeeting&) = delete;
  ~AddressMeeting() override;

  const fs::path& path() const override { return scratch_.path(); }
  const std::string& token() const override { return token_; }
  std::unique_ptr<Store> OpenStore() const override;

  std::string Propose(const std::string& terms) override;
  void Post(const RankReport& report) override;
  bool Troubled() override;
  const Reports& Collect() override;
  bool HasJoined(int rank) override;
  bool Concluded() override;
  std::string Publish(const std::function<std::string()>& make_result) override;

 private:
  bool Has(const std::string& key) const { return store_->entries().contains(key); }
  // The value that stands; empty if the server does not say soon.
  std::optional<std::string> Claim(const std::string& key, const std::string& value);

  Address address_;
  fs::path result_file_;
  std::string job_;
  const SignalGate& gate_;
  std::string token_;
  Reports reports_;
  std::optional<ChildProcess> server_;
  std::optional<RemoteStore> store_;
  ScratchFolder scratch_;
};

}  // namespace shakedown
