#include "tuner/launch/experiment.h"

#include <fcntl.h>
#include <sys/file.h>
#include <xxhash.h>
#include <nlohmann/json.hpp>

#include "graph/json_limits.h"

namespace shakedown {
namespace {

using Json = nlohmann::ordered_json;

std::string TextOf(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// A file is known by its size and its start, so it may move.
Json DataOf(const TrialDraft& draft) {
  Json data = Json::object();
  for (const FieldSpec& field : draft.context.dataset.fields) {
    if (field.source == SourceKind::kSynthetic) {
      const int64_t samples = draft.context.dataset.synthetic_samples;
      data[field.name] = samples == 0 ? "synthetic" : fmt::format("{} synthetic samples", samples);
      continue;
    }
    const Mapping file = Mapping::OfFile(draft.files.at(field.file));
    const std::string_view start = file.text().substr(0, 1 << 20);
    data[field.name] = fmt::format("{} bytes, hash {:016x}", file.text().size(),
                                   XXH64(start.data(), start.size(), 0));
  }
  return data;
}

// What a checkpoint's variables and its place in the data rest on.
Json LastingSettings(const ModelPacker& packer) {
  const Recipe& recipe = packer.source().recipe;
  return {{"model", packer.model().description},
          {"batch_size", packer.model().batch_size},
          {"seed", packer.common().context.seed},
          {"data", DataOf(packer.common())},
          {"optimizer", packer.model().update ? "the saved trial's" : recipe.optimizer},
          {"learning_rate", recipe.learning_rate}};
}

}  // namespace

Experiment::Experiment(fs::path folder, const ModelPacker& packer, Strategy strategy)
    : folder_(std::move(folder)), packer_(packer), strategy_(strategy) {
  const auto refuse = [&](const std::string& why) {
    Fail(ErrorType::kAlreadyExists, "{} {}; choose another --out", folder_.string(), why);
  };
  fs::create_directories(folder_);
  if (!fs::is_empty(folder_) && !fs::exists(folder_ / "train.log"))
    refuse("holds other files than a training run's");
  log_ = Descriptor::Open(folder_ / "train.log", O_WRONLY | O_CREAT | O_APPEND);
  if (flock(log_.number(), LOCK_EX | LOCK_NB) != 0) refuse("is in use by another run");
  if (TrainingCheckpoint::Find(folder_)) {
    const std::string text = ReadFile(folder_ / "settings.json");
    Within("settings.json", [&] { RequireModestJson(text, kMaxSettingsBytes); });
    const Json earlier = Json::parse(text, nullptr, false);
    const Json now = LastingSettings(packer);
    for (const auto& setting : now.items()) {
      const std::string before =
          earlier.contains(setting.key()) ? TextOf(earlier[setting.key()]) : "unknown";
      if (before == TextOf(setting.value())) continue;
      refuse(fmt::format("holds a run whose {} was {}, and this one's is {}", setting.key(), before,
                         TextOf(setting.value())));
    }
  } else if (fs::exists(folder_ / "model.safetensors")) {
    refuse("holds trained weights, but no checkpoint to go on from");
  }
  CheckpointWriter::RemoveDrafts(folder_);
  Log(packer.common().context.packed_with);
}

void Experiment::Log(const std::string& line) const {
  log_.Write(line + "\n", folder_ / "train.log");
}

void Experiment::Record() const {
  Json settings = {{"schema_version", 1},
                   {"command", packer_.common().context.packed_with},
                   {"strategy", ToString(strategy_)}};
  settings.update(LastingSettings(packer_));
  WriteFileAtomically(folder_ / "settings.json", TextOf(settings, 2) + "\n");
  if (const std::string config = packer_.PublishedConfig(); !config.empty())
    WriteFileAtomically(folder_ / "config.json", config);
}

}  // namespace shakedown
