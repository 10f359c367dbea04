#include "tuner/pack/model_packer.h"

#include <algorithm>

#include "graph/export.h"
#include "graph/strings.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/models/hugging_face/checkpoint.h"
#include "tuner/models/hugging_face/config.h"
#include "tuner/pack/options.h"
#include "tuner/pack/published_weights.h"
#include "tuner/pack/saved_model.h"
#include "tuner/strategy/interim_ops.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

// A token file has no header. Read as 16 bits, 32-bit tokens of a small vocabulary would have a
// zero in every second place, which real text never has.
SourceKind TokenType(const fs::path& path, double vocabulary) {
  const Mapping file = Mapping::OfFile(path);
  const std::span halves(reinterpret_cast<const uint16_t*>(file.data()),
                         std::min<size_t>(file.text().size() / 2, 1 << 16));
  const auto zero_but_every = [&](size_t period) {
    bool zero = file.text().size() % (2 * period) == 0;
    for (size_t i = 0; i < halves.size(); ++i) zero = zero && (i % period == 0 || halves[i] == 0);
    return zero;
  };
  Require(halves.empty() || !zero_but_every(4),
          "{} looks like 64-bit tokens, or like zeros; save them with "
          "array.astype('uint16').tofile(path), or say "
          "what they are with --token_type",
          path.string());
  return zero_but_every(2) || vocabulary > 1 << 16 ? SourceKind::kTokens32 : SourceKind::kTokens16;
}

void UseTokens(const ModelSource& source, TrialDraft& draft) {
  const FieldSpec first = draft.context.dataset.fields.front();
  const SourceKind kind =
      source.token_type ? *source.token_type : TokenType(source.data.front(), first.high);
  for (FieldSpec& field : draft.context.dataset.fields) {
    if (field.stream != first.stream) continue;
    field.source = kind;
    field.file = "data/tokens.bin";
    draft.files[field.file] = source.data.front();
  }
}

// As a file for each variable, since a stage has only some of them.
void AddWeights(const fs::path& path, const ProgramDesc& program, TrialDraft& draft) {
  const auto weights = std::make_shared<const SavedWeights>(path, program);
  draft.context.weights = "weights";
  for (const auto& entry : weights->by_name()) {
    draft.made_files["weights/" + entry.first] = [weights, record = entry.second] {
      HostTensor tensor(record.type);
      std::ranges::copy(record.data, tensor.bytes.begin());
      return SerializeWeight(tensor);
    };
  }
}

bool IsSavedTrial(const fs::path& path) {
  return CountContexts(path) > 0 || path.filename().string().starts_with("profile_ctx.");
}

// The draft gets the trial's data, weights and seed.
Model AdoptTrial(const ModelSource& source, const OpRegistry& registry, TrialDraft& draft) {
  const ModelSpec& spec = source.spec;
  Require(!spec.layers && !spec.dimension && !spec.heads && !spec.seq_len && !spec.vocab_size &&
              !spec.dropout,
          "a saved trial's sizes and dropout are fixed; only --batch_size can change");
  const SavedTrial trial = SavedTrial::Find(spec.name);
  const TrialContext saved = LoadContext(trial.contexts.front());
  RequireNoLinksOut(saved, trial.folder);
  Model model =
      ModelOfTrial(saved, trial.folder, registry,
                   source.replaces_batch_size ? std::optional(spec.batch_size) : std::nullopt);
  Require(!model.update || source.replaces_optimizer || source.recipe_flags.empty(),
          "the saved trial has an optimizer of its own, which {} cannot change; add --optimizer to "
          "replace all of it",
          Join(source.recipe_flags));
  if (source.replaces_optimizer) model.update.reset();
  for (const FieldSpec& field : model.fields) {
    if (field.source != SourceKind::kSynthetic)
      draft.files[field.file] = PathInside(trial.folder, field.file);
  }
  if (!saved.weights.empty()) {
    AddWeights(PathInside(trial.folder, saved.weights), ParseProgramDesc(saved.main_program),
               draft);
  }
  draft.context.seed = saved.seed;
  draft.context.dataset.synthetic_samples = saved.dataset.synthetic_samples;
  return model;
}

// What the ranks of a stage share.
struct SavedStage {
  std::string main;
  std::string startup;
  Schedule schedule;
  Strings borrowed;
  std::string loss;
};

std::function<void(TrialContext&)> Completion(const Division& division) {
  std::vector<SavedStage> stages;
  for (const StageProgram& stage : division.stages) {
    const Program& main = stage.main;
    stages.push_back({Serialize(Export(main)), Serialize(Export(stage.startup)), stage.schedule,
                      stage.borrowed, main.outputs.empty() ? "" : main.name(main.outputs.back())});
  }
  return [stages = std::move(stages), mesh = division.mesh,
          rings = division.stage_rings](TrialContext& context) {
    const SavedStage& stage = stages[mesh.StageOf(context.rank)];
    context.main_program = stage.main;
    context.startup_program = stage.startup;
    context.schedule = stage.schedule;
    context.borrowed = stage.borrowed;
    context.loss_variable = stage.loss;
    context.groups = mesh.GroupsOf(context.rank, rings);
    for (FieldSpec& field : context.dataset.fields) {
      if (field.type.rank() == 0 || field.global_rows() != context.dataset.batch_size) continue;
      field.parts = mesh.batch_parts();
      field.part = mesh.BatchPartOf(context.rank);
    }
  };
}

}  // namespace

ModelPacker::ModelPacker(ModelSource source, PackOptions options, const OpRegistry& registry)
    : source_(std::move(source)), options_(std::move(options)), ops_(WithInterimOps(registry)) {
  const bool is_saved = IsModelPath(source_.spec.name) && IsSavedTrial(source_.spec.name);
  model_ = is_saved ? AdoptTrial(source_, ops_, common_) : BuildModel(source_.spec, ops_);

  TrialContext& context = common_.context;
  context.loss_variable = model_.forward.name(model_.forward.outputs.back());
  context.dataset.fields = model_.fields;
  context.dataset.batch_size = model_.batch_size;
  context.model = model_.description;
  context.parameter_count = ParameterCount(model_.forward);
  context.synthetic_weights = model_.synthetic_weights && options_.params.empty();

  if (!source_.data.empty()) {
    Require(!is_saved, "a saved trial takes its data from --feed, not --data");
    const FieldSpec& input = model_.fields.front();
    Require(!options_.feeds.contains(input.name), "--data and --feed both give {}", input.name);
    if (IsFloat(input.type.dtype)) {
      options_.feeds[input.name] = source_.data.front();
    } else {
      UseTokens(source_, common_);
    }
  }
  ApplyOptions(options_, common_);
  if (options_.params.empty() && !is_saved)
    AddPublishedWeights(source_.spec, model_.forward, common_);
  if (source_.default_learning_rate && has_given_weights() && !model_.update)
    source_.recipe.learning_rate = Recipe::kFineTuningRate;
}

std::string ModelPacker::DescribeFiles() const {
  std::set<fs::path> files;
  for (const auto& [name, file] : common_.files) files.insert(file);
  const auto add_weights = [&](const fs::path& path, std::string_view extension) {
    if (!fs::is_directory(path)) files.insert(path);
    std::error_code not_a_folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, not_a_folder)) {
      if (entry.path().string().ends_with(extension)) files.insert(entry);
    }
  };
  if (!options_.params.empty()) add_weights(options_.params, "");
  if (const fs::path given = source_.spec.name; IsModelPath(given)) {
    const fs::path folder = fs::is_directory(given) ? given : FolderOf(given);
    add_weights(folder, ".safetensors");
    if (IsSavedTrial(given)) {
      for (const fs::path& file :
           InputFiles(LoadContext(SavedTrial::Find(given).contexts[0]), folder))
        add_weights(file, "");
    }
  }
  std::string text;
  for (const fs::path& file : files) {
    std::error_code absent;
    text += fmt::format("{} {} {}\n", file.filename().string(), fs::file_size(file, absent),
                        fs::last_write_time(file, absent).time_since_epoch().count());
  }
  return text;
}

PendingTensors ModelPacker::AsPublished(const PendingTensors& parameters) const {
  const ModelSpec& spec = source_.spec;
  return IsModelPath(spec.name) && !IsSavedTrial(spec.name)
             ? shakedown::AsPublished(spec, parameters)
             : parameters;
}

std::string ModelPacker::PublishedConfig() const {
  return IsModelPath(source_.spec.name) && !IsSavedTrial(source_.spec.name)
             ? shakedown::PublishedConfig(source_.spec)
             : "";
}

Division ModelPacker::Divide(const Strategy& strategy) const {
  return shakedown::Divide(model_, source_.recipe, strategy, ops_);
}

TrialDraft ModelPacker::Draft(const Strategy& strategy, const Division& division) const {
  TrialDraft draft = common_;
  draft.complete = Completion(division);
  TrialContext& context = draft.context;
  context.world_size = strategy.ranks();
  context.layouts = division.layouts;
  context.strategy = ToString(strategy);
  context.on_host.assign(division.on_host.begin(), division.on_host.end());
  if (!options_.params.empty()) UseWeights(options_.params, division.undivided, draft);
  return draft;
}

void UseWeights(const fs::path& path, const Program& undivided, TrialDraft& draft) {
  AddWeights(path, Export(undivided), draft);
}

TrialDraft DraftFromModel(const ModelSource& source, const PackOptions& options,
                          const OpRegistry& registry) {
  const ModelPacker packer(source, options, registry);
  return packer.Draft(source.strategy, packer.Divide(source.strategy));
}

}  // namespace shakedown
