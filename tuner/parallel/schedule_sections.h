// Tells which of a program's ops each action of a pipeline schedule runs.

#pragma once

#include <map>
#include "graph/program.h"
#include "tuner/format/schedule.h"

namespace shakedown {

// Sorts a program's forward and backward ops by the kind of action that runs them.
class ScheduleSections {
 public:
  // Refuses a schedule that does not run each op once for every micro-batch, in rising order.
  ScheduleSections(const Program& program, const Schedule& schedule);

  // In program order. They point into the program.
  const std::vector<const Op*>& OpsOf(const Action& action) const;

 private:
  using Key = std::pair<Action::Kind, int>;

  void RequireComplete(const Schedule& schedule) const;

  std::map<Key, std::vector<const Op*>> sections_;
};

}  // namespace shakedown
