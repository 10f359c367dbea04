#include "tuner/launch/tcp_rendezvous.h"

#include <sys/prctl.h>
#include <thread>
#include "base/clock.h"
#include "comm/tcp/remote_store.h"
#include "comm/tcp/store_server.h"

namespace shakedown {

namespace {

// What a rank keeps on its own host during the run.
class LocalSide {
 public:
  explicit LocalSide(const SignalGate& gate) : gate_(gate) {}
  LocalSide(const LocalSide&) = delete;
  LocalSide& operator=(const LocalSide&) = delete;

  // The other ranks get a moment to hear the result before the server goes.
  ~LocalSide() {
    for (const double end = Now() + 1; server_ && !server_->Poll() && Now() < end;)
      gate_.Wait(0.01);
  }

  const fs::path& scratch_folder() const { return scratch_.path(); }

  void Serve(const Address& address, const std::string& job) {
    const Descriptor listener = Listen(address);
    server_.emplace(gate_, SIGKILL, [&] {
      prctl(PR_SET_NAME, "shakedown-store");
      // A launcher signals the whole process group, whose ranks still have to report.
      const SignalGate deaf;
      ServeStore(listener, job);
      return 0;
    });
  }

 private:
  const SignalGate& gate_;
  std::optional<ChildProcess> server_;
  ScratchFolder scratch_;
};

}  // namespace

RunConnection JoinOverTcp(const Address& address, const fs::path& result_file, int rank,
                          const std::string& job, double patience, const SignalGate& gate) {
  const auto local = std::make_shared<LocalSide>(gate);
  RemoveOldResult(result_file);
  if (rank == 0) local->Serve(address, job);
  const auto pause_or_give_up = [&, end = Now() + patience](double seconds) {
    if (const int signal = gate.Wait(seconds))
      Fail(ErrorType::kFatal, "the trial was stopped by {}", DescribeSignal(signal));
    if (Now() < end) return;
    Fail(ErrorType::kUnavailable,
         "rank 0 never started, or cannot be reached: nothing answered at {} in {} s",
         address.ToString(), patience);
  };
  const auto open_store = [address, job] {
    return std::make_unique<RemoteStore>(address, job, "", [](double seconds) {
      std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    });
  };
  return {local,
          std::make_unique<RemoteStore>(address, job, std::to_string(rank), pause_or_give_up),
          open_store, local->scratch_folder()};
}

}  // namespace shakedown
