#pragma once

#include <functional>
#include <memory>
#include <string>

#include "comm/store.h"
#include "tuner/launch/result_aggregation.h"

namespace shakedown {

// Where the supervisors of one run meet. No call waits long for another rank, since that may be
// suspended or cut off.
class Meeting {
 public:
  virtual ~Meeting() = default;

  // For what a worker passes to its supervisor. It is gone after the run.
  virtual const fs::path& path() const = 0;
  virtual const std::string& token() const = 0;
  // For the workers of the run to find each other. Each opens its own.
  virtual std::unique_ptr<Store> OpenStore() const = 0;

  // Returns those of the first rank that gave any.
  virtual std::string Propose(const std::string& terms) = 0;
  virtual void Post(const RankReport& report) = 0;
  // Whether the run is over for some rank, other than by finishing. Cheap for any number of ranks.
  virtual bool Troubled() = 0;
  // The reports so far. A rank that joined and vanished without one is given a failure.
  virtual const Reports& Collect() = 0;
  virtual bool HasJoined(int rank) = 0;

  // Whether there is a result, or nothing more will be heard.
  virtual bool Concluded() = 0;
  // Writes the result, and returns it. If another rank has made one, that stands.
  virtual std::string Publish(const std::function<std::string()>& make_result) = 0;

 protected:
  static RankReport Vanished(int rank) {
    RankReport report{.rank = rank};
    report.SetFailure({ErrorType::kUnavailable,
                       fmt::format("rank {} was killed without leaving a report", rank)});
    return report;
  }

  // So that no earlier run's is taken for this one's.
  static void RemoveOldResult(const fs::path& file) {
    Require(!fs::is_directory(file) && !fs::is_other(file),
            "{} cannot be the result: it is not a regular file", file.string());
    fs::remove(file);
  }
};

}  // namespace shakedown
