// The persistable variables of fp16's dynamic loss scaling, under the names that checkpoints store.
// A result reports the first two.

#pragma once

namespace shakedown {

constexpr const char* kLossScale = "loss_scale";
constexpr const char* kSkippedSteps = "skipped_steps";
constexpr const char* kGoodSteps = "good_steps";

}  // namespace shakedown
