#include <algorithm>

#include "graph/export.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/models/hugging_face/config.h"
#include "tuner/pack/options.h"
#include "tuner/pack/published_weights.h"
#include "tuner/pack/saved_model.h"
#include "tuner/strategy/division.h"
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
      source.token_type ? *source.token_type : TokenType(source.data, first.high);
  for (FieldSpec& field : draft.context.dataset.fields) {
    if (field.stream != first.stream) continue;
    field.source = kind;
    field.file = "data/tokens.bin";
    draft.files[field.file] = source.data;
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
  TrialContext saved = LoadContext(trial.contexts.front());
  if (source.replaces_batch_size) {
    for (FieldSpec& field : saved.dataset.fields) {
      if (field.type.rank() > 0 && field.global_rows() == saved.dataset.batch_size)
        field.type.shape[0] = spec.batch_size;
    }
    saved.dataset.batch_size = spec.batch_size;
  }
  Model model = ModelOfTrial(saved, trial.folder, registry);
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

TrialDraft DraftFromModel(const ModelSource& source, const PackOptions& options,
                          const OpRegistry& registry) {
  const OpRegistry ops = WithInterimOps(registry);
  TrialDraft draft;
  const bool is_saved = IsModelPath(source.spec.name) && IsSavedTrial(source.spec.name);
  const Model model = is_saved ? AdoptTrial(source, ops, draft) : BuildModel(source.spec, ops);
  const Division division = Divide(model, source.recipe, source.strategy, ops);
  draft.complete = Completion(division);

  TrialContext& context = draft.context;
  context.world_size = source.strategy.ranks();
  context.loss_variable = model.forward.name(model.forward.outputs.back());
  context.dataset.fields = model.fields;
  context.dataset.batch_size = model.batch_size;
  context.layouts = division.layouts;
  context.model = model.description;
  context.strategy = ToString(source.strategy);
  context.on_host.assign(division.on_host.begin(), division.on_host.end());
  context.parameter_count = ParameterCount(model.forward);
  context.synthetic_weights = model.synthetic_weights && options.params.empty();

  PackOptions with_data = options;
  if (!source.data.empty()) {
    Require(!is_saved, "a saved trial takes its data from --feed, not --data");
    const FieldSpec& input = model.fields.front();
    Require(!options.feeds.contains(input.name), "--data and --feed both give {}", input.name);
    if (IsFloat(input.type.dtype)) {
      with_data.feeds[input.name] = source.data;
    } else {
      UseTokens(source, draft);
    }
  }
  ApplyOptions(with_data, draft);
  if (!options.params.empty()) {
    AddWeights(options.params, Export(division.undivided), draft);
  } else if (!is_saved) {
    AddPublishedWeights(source.spec, model.forward, draft);
  }
  return draft;
}

}  // namespace shakedown
