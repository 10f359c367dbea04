#pragma once

#include "tools/cli/flags.h"
#include "tuner/cost/hardware.h"
#include "tuner/search/candidate.h"
#include "tuner/search/model_outline.h"
#include "tuner/search/space.h"

namespace shakedown {

// The flags that say which strategies tune and plan look at.
struct SpaceRequest {
  Space space;
  std::optional<DType> precision;
  std::string target;

  void AddFlags(Flags& flags);
  // Those that the target would not reproduce are invalid.
  std::vector<Candidate> Candidates(int ranks, const ModelOutline& model, const Hardware& hardware);
};

}  // namespace shakedown
