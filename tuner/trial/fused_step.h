// Gives the program that a rank really runs. The trial, the planner and `inspect` all plan memory
// for this one, so their figures agree.

#pragma once

#include "ops/fusion/fusion.h"
#include "tuner/format/run_settings.h"
#include "tuner/format/schedule.h"

namespace shakedown {

// A rank's program, as far as it is fused before it is unrolled.
class FusedProgram {
 public:
  // `main` has feeds in place of a reader. The registry must outlive this. Nothing is fused under
  // --no_fusion, or under --check_numerics, which must see each op's tensors.
  FusedProgram(Program main, const OpRegistry& registry, const RunSettings& settings = {});

  // The whole step under this schedule, which starts with a `read` op.
  Program Step(const Schedule& schedule) const;
  const Program& program() const { return program_; }
  const std::vector<HalfWeight>& half_weights() const { return half_weights_; }

 private:
  Program program_;
  const OpRegistry& registry_;
  bool fuses_;
  FusionOptions options_;
  std::vector<HalfWeight> half_weights_;
};

}  // namespace shakedown
