// Gives each synthetic input that has no range the widest one that the program can take.

#pragma once

#include <vector>

#include "dataloader/dataset_spec.h"
#include "graph/program.h"

namespace shakedown {

// Fields that the program does not read stay as they are.
void SettleSyntheticRanges(const Program& program, std::vector<FieldSpec>& fields);

}  // namespace shakedown
