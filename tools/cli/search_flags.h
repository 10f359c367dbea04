#pragma once

#include "tools/cli/flags.h"
#include "tuner/search/candidate.h"
#include "tuner/search/hardware.h"
#include "tuner/search/space.h"

namespace shakedown {

// The flags that say which strategies tune and plan look at.
struct SpaceRequest {
  Space space;
  std::optional<DType> precision;
  std::string target;

  void AddFlags(Flags& flags);
  // Those that the target cannot express are invalid.
  std::vector<Candidate> Candidates(int ranks, int64_t batch_size, const Hardware& hardware);
};

}  // namespace shakedown
