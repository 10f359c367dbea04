#pragma once

#include "tuner/models/model.h"

namespace shakedown {

// The variables of loss scaling; a result reports the first two.
constexpr const char* kLossScale = "loss_scale";
constexpr const char* kSkippedSteps = "skipped_steps";
constexpr const char* kGoodSteps = "good_steps";

// Appends to a forward program its backward pass, and then the saved `update` or else the recipe's.
// The startup program gets the state that this needs. With `scales_loss`, a step whose gradients
// overflow changes no weight and halves the scale.
void AppendTraining(Program& startup, Program& main, const std::optional<Program>& update,
                    const Recipe& recipe, bool scales_loss, const OpRegistry& registry);

}  // namespace shakedown
