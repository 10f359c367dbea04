#pragma once

#include <map>

#include "comm/process_group.h"
#include "runtime/executor.h"
#include "tuner/strategy/placement.h"
#include "tuner/trial/run_settings.h"

namespace shakedown {

// Keeps the last version of some variables in the step that it observes.
class Fetcher : public Observer {
 public:
  // Refuses a variable that the program lacks.
  Fetcher(const Program& program, const RunSettings& settings);

  void AfterOp(const BoundProgram& program, const Op& op) override;

  // All ranks call this. The first saves each variable whole, however it was divided.
  void Save(const BoundProgram& program, const Placements& placements, ProcessGroup& ranks);

 private:
  std::vector<std::pair<ValueId, std::string>> files_;
  std::map<ValueId, std::optional<HostTensor>> tensors_;
};

}  // namespace shakedown
