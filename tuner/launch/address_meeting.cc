#include "tuner/launch/address_meeting.h"

#include <sys/prctl.h>

#include <thread>

#include "base/clock.h"
#include "comm/tcp/store_server.h"

namespace shakedown {
namespace {

constexpr const char* kReportPrefix = "report.";
constexpr const char* kTroubleKey = "trouble";
constexpr const char* kResult = "result";
constexpr const char* kAlwaysSet = "open";
// For the server to answer, and for the others to hear the result before it goes.
constexpr double kAnswerSeconds = 1;

std::string KeyOf(const char* prefix, int rank) { return fmt::format("{}{}", prefix, rank); }

}  // namespace

AddressMeeting::AddressMeeting(Address address, fs::path result_file, int rank, int world_size,
                               std::string job, double patience, const SignalGate& gate)
    : address_(std::move(address)),
      result_file_(std::move(result_file)),
      job_(std::move(job)),
      gate_(gate),
      reports_(std::max(world_size, rank + 1)) {
  RemoveOldResult(result_file_);
  if (rank == 0) {
    const Descriptor listener = Listen(address_);
    server_.emplace(gate, SIGKILL, [&] {
      prctl(PR_SET_NAME, "shakedown-store");
      // A launcher signals the whole process group, whose ranks still have to report.
      const SignalGate deaf;
      ServeStore(listener, job_);
      return 0;
    });
  }
  store_.emplace(address_, job_, std::to_string(rank), [&, end = Now() + patience](double seconds) {
    if (const int signal = gate.Wait(seconds))
      Fail(ErrorType::kFatal, "the trial was stopped by {}", DescribeSignal(signal));
    if (Now() < end) return;
    Fail(ErrorType::kUnavailable,
         "rank 0 never started, or cannot be reached: nothing answered at {} in {} s",
         address_.ToString(), patience);
  });
  store_->WatchPrefix(kJoinedPrefix);
  store_->WatchPrefix(kLeftPrefix);
  store_->Watch(kTroubleKey);
  store_->Watch(kResult);
  store_->Post(kAlwaysSet, "");
  token_ = Claim("token", RandomToken()).value_or("");
}

AddressMeeting::~AddressMeeting() {
  store_.reset();
  for (const double end = Now() + kAnswerSeconds; server_ && !server_->Poll() && Now() < end;)
    gate_.Wait(0.01);
}

std::unique_ptr<Store> AddressMeeting::OpenStore() const {
  return std::make_unique<RemoteStore>(address_, job_, "", [](double seconds) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  });
}

std::optional<std::string> AddressMeeting::Claim(const std::string& key, const std::string& value) {
  store_->Post(key, value);
  store_->Watch(key);
  for (const double end = Now() + kAnswerSeconds; !Has(key); store_->Listen(0.05)) {
    if (store_->severed() || Now() > end) return std::nullopt;
  }
  return store_->entries().at(key);
}

std::string AddressMeeting::Propose(const std::string& terms) {
  return Claim("terms", terms).value_or(terms);
}

void AddressMeeting::Post(const RankReport& report) {
  reports_.at(report.rank) = report;
  store_->Post(KeyOf(kReportPrefix, report.rank), Serialize(report));
  if (report.ending != RankReport::Ending::kFinished) store_->Post(kTroubleKey, "");
}

// No rank leaves before there is a result.
bool AddressMeeting::Troubled() {
  if (Concluded() || Has(kTroubleKey)) return true;
  const auto left = store_->entries().lower_bound(kLeftPrefix);
  return left != store_->entries().end() && left->first.starts_with(kLeftPrefix);
}

const Reports& AddressMeeting::Collect() {
  store_->WatchPrefix(kReportPrefix);
  // The server answers in order, so once this key is back the earlier reports have all come.
  store_->Watch(kAlwaysSet);
  store_->Listen(0);
  for (int rank = 0; rank < std::ssize(reports_); ++rank) {
    if (reports_[rank]) continue;
    if (const std::string key = KeyOf(kReportPrefix, rank); Has(key)) {
      reports_[rank] = ParseRankReport(store_->entries().at(key));
    } else if ((Has(kAlwaysSet) && Has(KeyOf(kLeftPrefix, rank))) ||
               (rank == 0 && store_->severed())) {
      reports_[rank] = Vanished(rank);
    }
  }
  return reports_;
}

bool AddressMeeting::HasJoined(int rank) { return Has(KeyOf(kJoinedPrefix, rank)); }

bool AddressMeeting::Concluded() {
  store_->Listen(0);
  return Has(kResult) || store_->severed();
}

std::string AddressMeeting::Publish(const std::function<std::string()>& make_result) {
  std::string own = Has(kResult) ? store_->entries().at(kResult) : make_result();
  if (std::optional<std::string> agreed = Has(kResult) ? own : Claim(kResult, own)) {
    WriteFileAtomically(result_file_, *agreed);
    return *std::move(agreed);
  }
  // A rank that is cut off knows least, and the file may be the others' too.
  CreateFileAtomically(result_file_, own);
  return own;
}

}  // namespace shakedown
