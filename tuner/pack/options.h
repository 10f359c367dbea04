#pragma once

#include "tuner/pack/pack.h"

namespace shakedown {

// All but the weights.
void ApplyOptions(const PackOptions& options, TrialDraft& draft);

// Where in a trial the data of its `index`th input goes. It is safe whatever the input is called.
std::string NpyFileName(const FieldSpec& field, size_t index);

// Refuses a flag that names an input which the program does not have.
void RequireFeed(const std::string& name, const std::vector<FieldSpec>& fields, const char* flag);

}  // namespace shakedown
