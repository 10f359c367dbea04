#include "tuner/launch/rendezvous.h"

#include <algorithm>

namespace shakedown {

namespace {

constexpr const char* kReportPrefix = "report.";
constexpr const char* kTroubleKey = "trouble";

RankReport ReportOfVanished(int rank) {
  RankReport report{.rank = rank};
  report.SetFailure(
      {ErrorType::kUnavailable, fmt::format("rank {} was killed without leaving a report", rank)});
  return report;
}

}  // namespace

std::string ReportKey(int rank) { return kReportPrefix + std::to_string(rank); }

void RemoveOldResult(const fs::path& file) {
  Require(!fs::is_directory(file) && !fs::is_other(file),
          "{} cannot be the result: it is not a regular file", file.string());
  fs::remove(file);
}

Rendezvous::Rendezvous(RunConnection connection, fs::path result_file, int rank, int world_size)
    : connection_(std::move(connection)),
      result_file_(std::move(result_file)),
      rank_(rank),
      reports_(std::max(world_size, rank + 1)) {
  // Looking a key up starts to watch it, so that its value arrives even if the store is lost right
  // after it is set.
  store().Find(kTroubleKey);
  store().Find(RunConnection::kResultKey);
  token_ = store().Claim("token", RandomToken()).value_or("");
}

std::string Rendezvous::Propose(const std::string& description) {
  return store().Claim("description", description).value_or(description);
}

void Rendezvous::Post(const RankReport& report) {
  reports_[rank_] = report;
  store().Post(ReportKey(rank_), Serialize(report));
  if (report.ending != RankReport::Ending::kFinished) store().Post(kTroubleKey, "");
}

bool Rendezvous::HasJoined(int rank) { return store().MembershipOf(rank) != Membership::kAbsent; }

// Membership is checked before the report, since a rank posts its report before it leaves. Rank 0
// hosts the TCP store, so a severed store means that rank 0 is gone.
bool Rendezvous::HasVanished(int rank) {
  const bool is_gone = store().IsSevered() && rank == 0;
  return (is_gone ||
          (store().MembershipOf(rank) == Membership::kLeft && store().WatchAll(kReportPrefix))) &&
         !store().Find(ReportKey(rank));
}

// Each rank watches only the next that is alive, and tells the others by its own report.
bool Rendezvous::HasTrouble() {
  if (HasConcluded() || store().Find(kTroubleKey)) return true;
  const int ranks = static_cast<int>(reports_.size());
  for (int next = (rank_ + 1) % ranks; next != rank_; next = (next + 1) % ranks) {
    if (store().MembershipOf(next) == Membership::kPresent) return false;
    if (HasVanished(next)) return true;
  }
  return false;
}

const Reports& Rendezvous::Collect() {
  store().WatchAll(kReportPrefix);
  for (int rank = 0; rank < std::ssize(reports_); ++rank) {
    if (reports_[rank]) continue;
    if (HasVanished(rank)) {
      reports_[rank] = ReportOfVanished(rank);
    } else if (const std::optional<std::string> report = store().Find(ReportKey(rank))) {
      reports_[rank] = ParseRankReport(*report);
    }
  }
  return reports_;
}

bool Rendezvous::HasConcluded() {
  return store().Find(RunConnection::kResultKey) || store().IsSevered();
}

std::string Rendezvous::Publish(const std::function<std::string()>& make_result) {
  std::optional<std::string> agreed = store().Find(RunConnection::kResultKey);
  if (!agreed) {
    std::string own = make_result();
    agreed = store().Claim(RunConnection::kResultKey, own);
    if (!agreed) {
      // A rank that has lost the store knows least, so it does not replace a result that the others
      // may have written to the same file.
      CreateFileAtomically(result_file_, own);
      return own;
    }
  }
  if (!fs::exists(result_file_) || ReadFile(result_file_) != *agreed)
    WriteFileAtomically(result_file_, *agreed);
  return *std::move(agreed);
}

}  // namespace shakedown
