#pragma once

#include <map>
#include <optional>

#include "comm/process_group.h"
#include "runtime/bound_program.h"
#include "tuner/format/run_settings.h"
#include "tuner/trial/rank_place.h"

namespace shakedown {

// Saves the variables that --fetch names, as the last step leaves them.
class Fetcher : public Observer {
 public:
  // Refuses a variable that the program does not have, unless another stage may have it.
  Fetcher(const Program& program, const TrialContext& context, const RunSettings& settings);

  void AfterOp(const BoundProgram& program, const Op& op) override;
  // Assembles each global tensor from the ranks' shards and partial values, so all ranks must call
  // it. The first rank writes the files.
  void Save(const BoundProgram& program, ProcessGroup& ranks);

 private:
  struct Request {
    std::string variable;
    std::string file;
    // Its value in each micro-batch that contributes to it; none in a stage that lacks it.
    Values values;
  };

  HostTensor OwnPartial(const Request& request) const;

  const TrialContext& context_;
  RankPlace place_;
  std::vector<Request> requests_;
  std::map<ValueId, std::optional<HostTensor>> tensors_;
};

}  // namespace shakedown
