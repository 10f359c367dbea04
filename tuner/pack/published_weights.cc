#include "tuner/pack/published_weights.h"

#include "tuner/import/hugging_face/checkpoint.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {

std::map<std::string, DType> AddPublishedWeights(const ModelSpec& spec, const Program& main,
                                                 TrialDraft& draft) {
  const Checkpoint checkpoint = OpenCheckpoint(spec, main);
  draft.notes.insert(draft.notes.end(), checkpoint.notes.begin(), checkpoint.notes.end());
  if (!checkpoint.parameters.empty()) draft.context.weights = "weights";
  for (const auto& [name, convert] : checkpoint.parameters) {
    draft.made_files["weights/" + name] = [tensor = convert] { return SerializeWeight(tensor()); };
  }
  return checkpoint.stored_types;
}

}  // namespace shakedown
