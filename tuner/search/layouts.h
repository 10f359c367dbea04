#pragma once

#include "tuner/search/candidate.h"

namespace shakedown {

// The rows of `colossalai benchmark` for so many devices: no tensor parallelism, then each layout.
// One that the count does not allow is invalid, with the counts that do.
std::vector<Candidate> TensorLayouts(int devices);

// The four plugins of ColossalAI's BERT benchmark.
Strings PresetNames();
Strategy PresetNamed(const std::string& name, int devices);

}  // namespace shakedown
