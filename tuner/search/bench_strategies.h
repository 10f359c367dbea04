// The fixed sets of strategies that `bench` compares, which mirror ColossalAI's benchmarks: the
// modes of tensor parallelism, and the named presets. They depend only on the number of devices, so
// the planner must still check them against a model.

#pragma once

#include "tuner/search/candidate.h"
#include "tuner/search/model_outline.h"

namespace shakedown {

// The rows of `colossalai benchmark` for so many devices: no tensor parallelism, then 1D, 2D, 2.5D
// and 3D. A mode that the count does not allow is invalid, with the counts that do.
std::vector<Candidate> LayoutCandidates(int devices, const ModelOutline& model);

// The four plugins of ColossalAI's BERT benchmark.
Strings PresetNames();
Strategy PresetNamed(const std::string& name, int devices);

}  // namespace shakedown
