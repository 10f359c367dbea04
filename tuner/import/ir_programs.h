#pragma once

#include <memory>
#include "tuner/format/context.h"
#include "tuner/format/saved_programs.h"

namespace shakedown {

// For a context whose programs are Shakedown's own IR.
std::unique_ptr<SavedPrograms> OpenIrPrograms(const TrialContext& context);

}  // namespace shakedown
