#include "tuner/train/experiment_settings.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>

#include "base/json.h"
#include "base/strings.h"
#include "tuner/import/hugging_face/config.h"
#include "tuner/import/load_context.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/train/checkpoint.h"

namespace shakedown {
namespace {

constexpr int kVersion = 2;
// The numbers that a flag of the same name gives.
constexpr std::array<std::string_view, 13> kFlagKeys = {
    "batch_size",        "seed",           "learning_rate", "weight_decay", "clip_norm",
    "lr_warmup_steps",   "lr_decay_steps", "adam_beta1",    "adam_beta2",   "adam_epsilon",
    "min_learning_rate", "lora_alpha",     "lora_dropout"};

// Null unless it is there, and is JSON.
Json ReadSettings(const fs::path& folder) {
  const fs::path file = folder / ExperimentSettings::kFileName;
  if (!fs::is_regular_file(file)) return {};
  const Mapping text = Mapping::OfFile(file);
  Json settings =
      Within(file.string(), [&] { return TryParseJson(text.text(), kMaxSettingsBytes); });
  return settings.is_object() ? settings : Json();
}

uint64_t Hash(std::string_view bytes, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string_view FormatName(SourceKind kind) {
  switch (kind) {
    case SourceKind::kTokens8:
      return "uint8 tokens";
    case SourceKind::kTokens16:
      return "uint16 tokens";
    case SourceKind::kTokens32:
      return "uint32 tokens";
    case SourceKind::kTokens64:
      return "int64 tokens";
    case SourceKind::kLlmCTokens:
      return "llm.c tokens";
    case SourceKind::kNpyTokens:
      return ".npy tokens";
    default:
      return ".npy";
  }
}

std::string DescribeFile(const fs::path& path, SourceKind kind, int version) {
  const Mapping file = Mapping::OfFile(path);
  const std::string_view bytes = file.text();
  if (version > 1)
    return fmt::format("{} bytes of {}, hash {:016x}", bytes.size(), FormatName(kind), Hash(bytes));
  const std::string_view start = bytes.substr(0, 1 << 20);
  return fmt::format("{} bytes, hash {:016x}", bytes.size(), XXH64(start.data(), start.size(), 0));
}

Json DataOf(const TrialDraft& draft, int version) {
  const DatasetSpec& dataset = draft.context.dataset;
  // Tokens and their labels come from the same files, which are read once.
  std::map<std::string, std::string> described;
  Json data = Json::object();
  for (const FieldSpec& field : dataset.fields) {
    Strings parts;
    for (const DataFile& file : field.Files()) {
      std::string& text = described[file.name];
      if (text.empty()) text = DescribeFile(draft.files.at(file.name), file.source, version);
      parts.push_back(text);
    }
    if (parts.empty()) {
      parts.push_back(dataset.synthetic_samples == 0
                          ? "synthetic"
                          : fmt::format("{} synthetic samples", dataset.synthetic_samples));
    }
    data[field.name] = Join(parts, "; ");
  }
  return data;
}

// Of the tensors as they are loaded, so the format and the sharding of their files do not matter.
std::string InitialWeightsOf(const TrialDraft& draft) {
  constexpr std::string_view kFolder = "weights/";
  std::map<std::string, uint64_t> hashes;
  const auto counts = [&](const std::string& name) {
    return name.starts_with(kFolder) && !IsLossScalingState(name.substr(kFolder.size()));
  };
  for (const auto& [name, file] : draft.files) {
    if (counts(name)) hashes[name] = Hash(Mapping::OfFile(file).text());
  }
  for (const auto& [name, make] : draft.made_files) {
    if (counts(name)) hashes[name] = Hash(make());
  }
  uint64_t hash = 0;
  for (const auto& [name, own] : hashes) hash = Hash(name, hash ^ own);
  return hashes.empty() ? "drawn from the seed"
                        : fmt::format("{} given tensors, hash {:016x}", hashes.size(), hash);
}

std::string_view ActivationName(Activation activation) {
  switch (activation) {
    case Activation::kGelu:
      return "gelu";
    case Activation::kTanhGelu:
      return "gelu_new";
    case Activation::kRelu:
      return "relu";
    case Activation::kSilu:
      break;
  }
  return "silu";
}

// By name and not as a hash of our program, which changes from one version to the next.
Json ArchitectureOf(const ModelSpec& spec) {
  const Architecture given = WithConfig(spec).architecture;
  const auto or_default = [](const auto& value) { return value ? Json(*value) : Json("default"); };
  return {{"key_value_heads", or_default(given.key_value_heads)},
          {"head_dimension", or_default(given.head_dimension)},
          {"inner_dimension", or_default(given.inner_dimension)},
          {"embedding_dimension", or_default(given.embedding_dimension)},
          {"activation", given.activation ? ActivationName(*given.activation) : "default"},
          {"norm_epsilon", or_default(given.norm_epsilon)},
          {"tied_head", or_default(given.tied_head)},
          {"pad_token", or_default(given.pad_token)},
          {"classes", given.classes},
          {"rotary_base", given.rotary_base},
          {"initializer_range", given.deviation},
          {"embedding_dropout", spec.dropout.value_or(given.embedding_dropout)},
          {"attention_dropout", spec.dropout.value_or(given.attention_dropout)},
          {"residual_dropout", spec.dropout.value_or(given.residual_dropout)},
          {"classifier_dropout", spec.dropout.value_or(given.classifier_dropout)}};
}

Json ScheduleOf(const Recipe& recipe) {
  return {{"weight_decay", recipe.weight_decay.value_or(recipe.optimizer == "adamw" ? 0.01 : 0)},
          {"clip_norm", recipe.clip_norm},
          {"lr_warmup_steps", recipe.lr_warmup_steps},
          {"lr_decay_steps", recipe.lr_decay_steps}};
}

Json RopeOf(const RopeScaling& rope) {
  if (rope.type == "default") return rope.type;
  return Json::array({rope.type, rope.factor, rope.attention_factor, rope.original_length,
                      rope.low_freq_factor, rope.high_freq_factor, rope.beta_fast, rope.beta_slow,
                      rope.truncate, rope.short_factor, rope.long_factor});
}

// A settings.json that lacks one of these was written with it at its default.
Json OptionalSettingsOf(const ModelSource& source, const DecoderVariant& decoder) {
  const Recipe& recipe = source.recipe;
  const ExpertLayers& experts = decoder.experts;
  return {
      {"adam_beta1", recipe.adam_beta1},
      {"adam_beta2", recipe.adam_beta2},
      {"adam_epsilon", recipe.adam_epsilon},
      {"lr_schedule", recipe.lr_schedule},
      {"min_learning_rate", recipe.min_learning_rate},
      {"shuffle", source.shuffles},
      {"document_separator", source.spec.document_separator.value_or(-1)},
      {"freeze", source.frozen},
      {"lora_targets", source.lora.targets},
      {"lora_alpha", source.lora.Alpha()},
      {"lora_dropout", source.lora.dropout},
      {"biases", Json::array({decoder.qkv_bias, decoder.output_bias, decoder.mlp_bias})},
      {"attention_scale", decoder.attention_scale},
      {"softcaps", Json::array({decoder.attention_softcap, decoder.logit_softcap})},
      {"sliding_window", decoder.window},
      {"sliding_layers", decoder.slides},
      {"rope_scaling", RopeOf(decoder.rope)},
      {"partial_rotary_factor", decoder.rotary_share},
      {"sliding_rope", Json::array({decoder.sliding_rotary_base, RopeOf(decoder.sliding_rope)})},
      {"norm_topk_prob", experts.renormalizes},
      {"router_aux_loss_coef", experts.balancing_coefficient}};
}

// Version 1 has six settings. The rest are found in its command and its copy of the configuration,
// as far as they can be.
void CompleteVersion1(const fs::path& folder, const ModelPacker& packer,
                      const ResumeOptions& options, Json& earlier, Json& now) {
  now["data"] = DataOf(packer.common(), 1);
  earlier.update(ScheduleOf(options.recorded_recipe));
  if (options.recorded_params != options.has_params)
    earlier["weights"] = options.recorded_params ? "given by --params" : "not given by --params";
  if (!packer.PublishedConfig().empty() && fs::exists(folder / "config.json")) {
    Json architecture = ArchitectureOf(
        {.name = (folder / "config.json").string(), .dropout = packer.source().spec.dropout});
    // A checkpoint's own head overrides the configuration now, and did not then.
    architecture.erase("tied_head");
    earlier.update(architecture);
  }
  for (const auto& setting : now.items()) earlier.emplace(setting.key(), Json(setting.value()));
}

}  // namespace

struct ExperimentSettings::Values {
  Json json;
};

std::optional<RecordedRun> RecordedRun::In(const fs::path& folder) {
  Json settings = ReadSettings(folder);
  if (!settings["schema_version"].is_number_integer() || !settings["command"].is_string() ||
      !settings["strategy"].is_string() || !settings["learning_rate"].is_number())
    return std::nullopt;
  RecordedRun run{settings["schema_version"], settings["command"], settings["strategy"],
                  settings["learning_rate"],
                  settings["model"].is_string() ? settings["model"] : ""};
  if (!run.command.starts_with("shakedown train ")) return std::nullopt;
  if (run.version > kVersion) {
    Fail(ErrorType::kUnimplemented, "{} was written by a newer Shakedown",
         (folder / ExperimentSettings::kFileName).string());
  }
  return run;
}

ExperimentSettings::ExperimentSettings(const ModelPacker& packer, const TrialDraft& draft)
    : packer_(packer), strategy_(draft.context.strategy), values_(std::make_unique<Values>()) {
  const ModelSource& source = packer.source();
  Json& json = values_->json;
  json = {{"model", packer.model().description},
          {"batch_size", packer.model().batch_size},
          {"seed", draft.context.seed},
          {"data", DataOf(draft, kVersion)},
          {"weights", InitialWeightsOf(draft)},
          {"optimizer", packer.model().update ? "the saved trial's" : source.recipe.optimizer},
          {"learning_rate", source.recipe.learning_rate}};
  json.update(ScheduleOf(source.recipe));
  DecoderVariant decoder;
  if (packer.kind() == ModelPacker::Kind::kSavedTrial) {
    json["program"] = ProgramHash(LoadContext(SavedTrial::Find(source.spec.name).contexts.front()));
  } else if (packer.kind() == ModelPacker::Kind::kArchive) {
    json["archive"] = fmt::format("hash {:016x}", Hash(Mapping::OfFile(source.spec.name).text()));
  } else {
    json.update(ArchitectureOf(source.spec));
    decoder = WithConfig(source.spec).architecture.decoder;
  }
  json.update(OptionalSettingsOf(source, decoder));
}

ExperimentSettings::~ExperimentSettings() = default;

std::string ExperimentSettings::Text() const {
  Json settings = {{"schema_version", kVersion},
                   {"command", packer_.common().context.packed_with},
                   {"strategy", strategy_}};
  settings.update(values_->json);
  return JsonText(settings);
}

Strings ExperimentSettings::DifferencesFrom(const fs::path& folder,
                                            const ResumeOptions& options) const {
  Json earlier = ReadSettings(folder);
  Json now = values_->json;
  const Json defaults = OptionalSettingsOf({}, {});
  for (const auto& setting : defaults.items())
    earlier.emplace(setting.key(), Json(setting.value()));
  if (earlier["schema_version"] == 1) CompleteVersion1(folder, packer_, options, earlier, now);
  if (options.allows_new_data) now.erase("data");
  Strings differences;
  for (const auto& setting : now.items()) {
    const std::string& key = setting.key();
    const Json& before = earlier[key];
    // As text, since that is how a name which is not UTF-8 was recorded.
    if (JsonLine(before) == JsonLine(setting.value())) continue;
    std::string& text = differences.emplace_back(
        fmt::format("whose {} {} {}, and this one's {} {}", key, key == "weights" ? "were" : "was",
                    before.is_null() ? "not recorded" : JsonLine(before),
                    key == "weights" ? "are" : "is", JsonLine(setting.value())));
    if (key == "data") text += " (--allow_new_data resumes all the same)";
    if (before.is_number() && std::ranges::count(kFlagKeys, key) > 0)
      text += fmt::format(" (to resume, give --{} {})", key, JsonLine(before));
  }
  return differences;
}

}  // namespace shakedown
