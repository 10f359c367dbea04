// Turns what the user asked of a search into the candidates that `tune` and `plan` look at.

#pragma once

#include <optional>
#include "tuner/cost/hardware.h"
#include "tuner/search/candidate.h"
#include "tuner/search/model_outline.h"
#include "tuner/search/space.h"

namespace shakedown {

struct SpaceRequest {
  Space space;
  // Empty takes the device's usual one.
  std::optional<DType> precision;
  // Empty, or the framework that must be able to reproduce every candidate.
  std::string target;

  // Completes `space`, and lists it. Those that the target would not reproduce are invalid.
  std::vector<Candidate> Candidates(int ranks, const ModelOutline& model, const Hardware& hardware);
};

}  // namespace shakedown
