// Times each op of the runs that it observes on the host's clock, and writes the times as a Chrome
// trace. It points into the programs that it has observed, so they must live until ToJson returns.

#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runtime/executor.h"

namespace shakedown {

class Tracer : public Observer {
 public:
  void BeforeOp(const BoundProgram& program, const Op& op) override;
  void AfterOp(const BoundProgram& program, const Op& op) override;
  void SetStep(int64_t step) { step_ = step; }

  // A Chrome trace with `rank` as the process. Times are on the host's monotonic clock, plus
  // `clock_offset` seconds.
  std::string ToJson(int rank, double clock_offset = 0) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Event {
    const Program* program;
    const Op* op;
    int64_t step;
    Clock::time_point start;
    Clock::time_point end;
  };

  std::vector<Event> events_;
  Clock::time_point start_;
  int64_t step_ = 0;
};

// One trace with the events of all.
std::string MergeTraces(const std::vector<std::string>& traces);

}  // namespace shakedown
