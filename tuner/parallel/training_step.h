#pragma once

#include "tuner/models/model.h"

namespace shakedown {

// Appends to a forward program its backward pass, and then the saved `update` or else the recipe's.
// The startup program gets the state that this needs. With `scales_loss`, a step whose gradients
// overflow changes no weight and halves the scale.
void AppendTraining(Program& startup, Program& main, const std::optional<Program>& update,
                    const Recipe& recipe, bool scales_loss, const OpRegistry& registry);

}  // namespace shakedown
