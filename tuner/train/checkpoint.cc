#include "tuner/train/checkpoint.h"

#include <algorithm>
#include <string_view>
#include <system_error>

#include "base/strings.h"
#include "graph/half_float.h"
#include "tuner/format/loss_scaling.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";

HostTensor ReadVariable(const fs::path& file, const TensorType& type) {
  const Mapping mapping = Mapping::OfFile(file);
  const std::vector<WeightRecord> records =
      Within(file.string(), [&] { return ParseWeights(mapping.text()); });
  Require(records.size() == 1 && type.Holds(records.front().type), "{} does not hold one {}",
          file.string(), ToString(type));
  HostTensor tensor(type);
  std::ranges::copy(records.front().data, tensor.bytes.begin());
  return tensor;
}

}  // namespace

std::string TrainingCheckpoint::FolderName(int64_t steps) {
  return fmt::format("{}{}", kPrefix, steps);
}

std::optional<int64_t> TrainingCheckpoint::StepsIn(const std::string& folder_name) {
  if (!folder_name.starts_with(kPrefix)) return std::nullopt;
  const std::optional<int64_t> steps = ParseInt(folder_name.substr(kPrefix.size()));
  return steps && *steps >= 0 && FolderName(*steps) == folder_name ? steps : std::nullopt;
}

std::optional<TrainingCheckpoint> TrainingCheckpoint::Find(const fs::path& experiment) {
  std::optional<TrainingCheckpoint> latest;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(experiment, absent)) {
    const std::optional<int64_t> steps = StepsIn(entry.path().filename());
    if (steps && (!latest || *steps > latest->steps)) latest = {*steps, entry.path()};
  }
  return latest;
}

void TrainingCheckpoint::Restore(const Program& step, TrialDraft& draft) const {
  // This checks the files' types, and names them as the user knows them.
  UseWeights(folder, step, draft);
  const auto is_weight = [](const auto& entry) { return entry.first.starts_with("weights/"); };
  std::erase_if(draft.made_files, is_weight);
  std::erase_if(draft.files, is_weight);
  for (const State& state : step.state) {
    const fs::path file = PathInside(folder, state.name);
    if (fs::exists(file)) {
      draft.files["weights/" + state.name] = file;
    } else if (!IsLossScalingState(state.name)) {
      Fail(ErrorType::kNotFound,
           "{} has no {}, so it is incomplete or of another run; choose another --out",
           folder.string(), state.name);
    }
  }
  draft.refers_to_files = true;
}

PendingTensors TrainingCheckpoint::Variables(const Program& step) const {
  PendingTensors variables;
  for (const State& state : step.state) {
    const TensorType& type = step.type(state.last());
    variables[state.name] = {
        type.shape,
        [type, file = PathInside(folder, state.name)] { return Upcast(ReadVariable(file, type)); },
        AccumulationType(type.dtype)};
  }
  return variables;
}

bool IsLossScalingState(const std::string& variable) {
  return variable == kLossScale || variable == kGoodSteps || variable == kSkippedSteps;
}

std::vector<CheckpointPlan::Variable> CheckpointVariables(const Program& step) {
  std::vector<CheckpointPlan::Variable> variables;
  variables.reserve(step.state.size());
  for (const State& state : step.state)
    variables.push_back({state.name, step.type(state.last()), state.out != kNoValue});
  return variables;
}

}  // namespace shakedown
