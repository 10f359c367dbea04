#include "tuner/launch/checkpoint.h"

#include "dataloader/npy.h"
#include "graph/strings.h"
#include "graph/weight_file.h"
#include "tuner/models/hugging_face/safetensors.h"
#include "tuner/models/training.h"

namespace shakedown {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kDraftPrefix = ".checkpoint-";

fs::path FetchedFile(const fs::path& folder, size_t index) {
  return folder / fmt::format("{}.npy", index);
}

}  // namespace

std::optional<TrainingCheckpoint> TrainingCheckpoint::Find(const fs::path& experiment) {
  std::optional<TrainingCheckpoint> latest;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(experiment, absent)) {
    const std::string name = entry.path().filename();
    const std::optional<int64_t> steps =
        name.starts_with(kPrefix) ? ParseInt(name.substr(kPrefix.size())) : std::nullopt;
    if (steps && (!latest || *steps > latest->steps)) latest = {*steps, entry.path()};
  }
  return latest;
}

void TrainingCheckpoint::Restore(const Program& step, TrialDraft& draft) const {
  for (const State& state : step.state) {
    // Loss scaling may start afresh.
    if (state.name == kLossScale || state.name == kGoodSteps || state.name == kSkippedSteps)
      continue;
    Require(fs::exists(PathInside(folder, state.name)),
            "{} has no {}, so it was trained on another schedule; choose another --out",
            folder.string(), state.name);
  }
  UseWeights(folder, step, draft);
}

CheckpointWriter::CheckpointWriter(const fs::path& experiment, const ModelPacker& packer,
                                   const Program& step, RunSettings& settings)
    : experiment_(experiment),
      packer_(packer),
      draft_(experiment, kDraftPrefix),
      variables_(step.state) {
  PendingTensors weights;
  for (size_t i = 0; i < variables_.size(); ++i) {
    const State& variable = variables_[i];
    settings.fetches.emplace_back(variable.name, FetchedFile(draft_.path(), i));
    if (variable.is_parameter) weights[variable.name] = {step.type(variable.last()).shape};
  }
  // Weights that could not be saved are refused before any training.
  packer_.AsPublished(weights);
}

void CheckpointWriter::RemoveDrafts(const fs::path& experiment) {
  for (const fs::directory_entry& entry : fs::directory_iterator(experiment)) {
    if (entry.path().filename().string().starts_with(kDraftPrefix)) fs::remove_all(entry);
  }
}

TrainingCheckpoint CheckpointWriter::Commit(int64_t steps) {
  const fs::path variables = draft_.path() / "variables";
  PendingTensors weights;
  for (size_t i = 0; i < variables_.size(); ++i) {
    const fs::path file = PathInside(variables, variables_[i].name);
    fs::create_directories(file.parent_path());
    const HostTensor tensor = NpyFile(FetchedFile(draft_.path(), i)).ReadAll();
    WriteFileAtomically(file, SerializeWeight(tensor));
    if (!variables_[i].is_parameter || tensor.type.dtype != DType::kFloat32) continue;
    weights[variables_[i].name] = {
        tensor.type.shape, [=, this] { return NpyFile(FetchedFile(draft_.path(), i)).ReadAll(); }};
  }
  WriteSafetensors(draft_.path() / "weights", packer_.AsPublished(weights));

  const std::optional<TrainingCheckpoint> older = TrainingCheckpoint::Find(experiment_);
  TrainingCheckpoint written{steps, experiment_ / fmt::format("{}{}", kPrefix, steps)};
  fs::rename(variables, written.folder);
  fs::rename(draft_.path() / "weights", experiment_ / "model.safetensors");
  if (older) fs::remove_all(older->folder);
  return written;
}

}  // namespace shakedown
