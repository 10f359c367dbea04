#pragma once

#include "tuner/import/torch/import_archive.h"
#include "tuner/pack/pack.h"

namespace shakedown {

// The model in the .pt2 archive that the source names. Its programs are moved out of `archive`.
Model ModelOfArchive(const ModelSource& source, const PackOptions& options,
                     const OpRegistry& registry, ImportedArchive& archive);

// Has the trial start from the archive's weights, if it has any and they are wanted.
void AddArchiveWeights(const ModelSpec& spec, const ImportedArchive& archive, TrialDraft& draft);

// The modules whose buffers change in training, such as batch norms. Refuses one that peft could
// not load beside these adapters.
Strings StatefulModules(const ImportedArchive& archive, const Program& forward,
                        const std::vector<Adapter>& adapters);

// What load_state_dict takes: the trained variables under all their names, and the rest as they
// were exported.
PendingTensors AsStateDict(const ImportedArchive& archive, const PendingTensors& variables);

}  // namespace shakedown
