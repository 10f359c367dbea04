#pragma once

#include <unordered_map>

#include "runtime/executor.h"
#include "tuner/trial/rank_place.h"
#include "tuner/trial/rank_report.h"

namespace shakedown {

GradientDigest DigestOf(const HostTensor& gradient);

// Digests each parameter's gradient as backward leaves it: summed over the replicas, and before
// clipping or weight decay. A rank digests the parts that no rank before it has.
class DigestTaker : public Observer {
 public:
  DigestTaker(const Program& program, const TrialContext& context, Digest& digest);

  void AfterOp(const BoundProgram& program, const Op& op) override;

 private:
  std::unordered_map<ValueId, std::string> parameter_of_;
  RankPlace place_;
  Digest& digest_;
};

}  // namespace shakedown
