#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runtime/executor.h"

namespace shakedown {

// Times each op that it observes.
class Tracer : public Observer {
 public:
  void BeforeOp(const BoundProgram& program, const Op& op) override;
  void AfterOp(const BoundProgram& program, const Op& op) override;
  void SetStep(int64_t step) { step_ = step; }

  // A Chrome trace with `rank` as the process. Times are on the host's monotonic clock.
  std::string ToJson(int rank) const;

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
