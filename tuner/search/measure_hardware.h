// Measures a machine's devices and links with small trials, in each of which one rate decides the
// time.

#pragma once

#include <functional>

#include "tuner/cost/machine.h"
#include "tuner/pack/model_packer.h"

namespace shakedown {

// Gives the seconds of a model's step under a strategy.
using StepTimer = std::function<double(const ModelPacker&, const Strategy&)>;

// Runs real trials, through the settings' launcher if they have one.
StepTimer TrialTimer(const RunSettings& settings);

// Sets each rate to the one at which the cost model predicts its trial's time. The curves keep
// their shapes. `on_probe` hears what is measured next.
Hardware MeasureHardware(const Machine& machine, const StepTimer& timer,
                         const std::function<void(const char*)>& on_probe);

}  // namespace shakedown
