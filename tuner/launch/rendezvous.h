// The rendezvous of one run's supervisors, over any Store: they agree on the run, post their
// reports, notice a rank that dies, and publish one result. No call waits long for another rank,
// since that may be suspended or cut off.

#pragma once

#include <functional>
#include <memory>
#include "comm/store.h"
#include "tuner/launch/result_aggregation.h"

namespace shakedown {

// What a rank holds once it has joined a run, in a folder (run_folder.h) or over TCP
// (tcp_rendezvous.h).
struct RunConnection {
  static constexpr const char* kResultKey = "result";

  // What must outlive `store`, such as its server.
  std::shared_ptr<void> host;
  // This rank is a member of the store, so the others can tell when it leaves.
  std::unique_ptr<Store> store;
  // Opens it again for the rank's worker, which is no member.
  std::function<std::unique_ptr<Store>()> open_store;
  // For what a worker passes to its supervisor. It is gone after the run.
  fs::path scratch_folder;
};

// The key under which a rank posts its report.
std::string ReportKey(int rank);

// So that no earlier run's result is taken for this one's.
void RemoveOldResult(const fs::path& file);

class Rendezvous {
 public:
  Rendezvous(RunConnection connection, fs::path result_file, int rank, int world_size);

  const RunConnection& connection() const { return connection_; }
  // The same on all ranks, and different for every run.
  const std::string& token() const { return token_; }

  // Offers a description of the run, and returns the first that any rank offered.
  std::string Propose(const std::string& description);
  void Post(const RankReport& report);
  // Whether the run is over for some rank, other than by finishing. Cheap for any number of ranks.
  bool HasTrouble();
  // The reports so far. A rank that joined and vanished without one is given a failure.
  const Reports& Collect();
  bool HasJoined(int rank);
  // Whether there is a result, or nothing more will be heard.
  bool HasConcluded();
  // Writes the result, and returns it. If another rank has made one, that stands.
  std::string Publish(const std::function<std::string()>& make_result);

 private:
  Store& store() const { return *connection_.store; }
  bool HasVanished(int rank);

  RunConnection connection_;
  fs::path result_file_;
  int rank_;
  std::string token_;
  Reports reports_;
};

}  // namespace shakedown
