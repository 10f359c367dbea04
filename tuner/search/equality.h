#pragma once

#include <optional>

#include "tuner/trial/result.h"

namespace shakedown {

// Why a run did not train as the reference did; empty if it did. A parameter's step-0 gradient may
// differ by tolerance * (|g| + 1e-4 |all g|), as far as the digests show. Where `nudged` is the
// reference with its weights moved by one bit, the tolerance rises to ten times what that changed.
std::string WhyUnequal(const TrialResult& run, const TrialResult& reference, bool narrow,
                       const TrialResult* nudged = nullptr);

}  // namespace shakedown
