#include "tuner/pack/model_packer.h"
#include "dataloader/npy.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "graph/half_float.h"
#include "tuner/format/loss_scaling.h"
#include "tuner/import/hugging_face/checkpoint.h"
#include "tuner/import/hugging_face/config.h"
#include "tuner/import/hugging_face/weight_names.h"
#include "tuner/import/load_context.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/models/adaptation.h"
#include "tuner/pack/archive_model.h"
#include "tuner/pack/data_files.h"
#include "tuner/pack/options.h"
#include "tuner/pack/published_weights.h"
#include "tuner/pack/rank_memory.h"
#include "tuner/pack/saved_model.h"
#include "tuner/pack/weight_folder.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/trial/loaded_trial.h"
#include "tuner/trial/synthetic_ranges.h"

namespace shakedown {
namespace {

HostTensor TensorOf(const WeightRecord& record) {
  HostTensor tensor(record.type);
  std::ranges::copy(record.data, tensor.bytes.begin());
  return tensor;
}

// As a file for each variable, since a stage has only some of them.
void AddWeights(const fs::path& path, const std::vector<DeclaredVariable>& variables,
                TrialDraft& draft) {
  const auto weights = std::make_shared<const SavedWeights>(path, variables);
  draft.context.weights = "weights";
  for (const auto& entry : weights->by_name()) {
    draft.made_files["weights/" + entry.first] = [weights, record = entry.second] {
      return SerializeWeight(TensorOf(record));
    };
  }
}

ModelPacker::Kind KindOf(const fs::path& path) {
  using Kind = ModelPacker::Kind;
  if (!IsModelPath(path)) return Kind::kBuiltIn;
  if (IsTorchArchive(path)) return Kind::kArchive;
  const bool is_trial =
      CountContexts(path) > 0 || path.filename().string().starts_with("profile_ctx.");
  return is_trial ? Kind::kSavedTrial : Kind::kConfiguration;
}

// The draft gets the trial's data, weights and seed.
Model AdoptTrial(const ModelSource& source, const PackOptions& options, const OpRegistry& registry,
                 TrialDraft& draft) {
  const ModelSpec& spec = source.spec;
  Require(!spec.layers && !spec.dimension && !spec.heads && !spec.seq_len && !spec.vocab_size &&
              !spec.dropout,
          "a saved trial's sizes and dropout are fixed; only --batch_size can change");
  Require(source.data.empty(), "a saved trial takes its data from --feed, not --data");
  Require(!spec.random_weights, "--random_weights is for a Hugging Face model, not a saved trial");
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
    if (options.feeds.contains(field.name)) continue;
    for (const DataFile& file : field.Files())
      draft.files[file.name] = PathInside(trial.folder, file.name);
  }
  if (!saved.weights.empty()) {
    AddWeights(PathInside(trial.folder, saved.weights), OpenPrograms(saved)->Variables(), draft);
  }
  draft.context.seed = saved.seed;
  draft.context.dataset.synthetic_samples = saved.dataset.synthetic_samples;
  return model;
}

// What the ranks of one pipeline rank's mesh share.
struct StoredRankProgram {
  std::string main;
  std::string startup;
  Schedule schedule;
  std::string loss;
};

// Has the rank read only its shard of each input that a data-parallel axis shards by samples.
void ShardDataset(const ParallelPlan& plan, TrialContext& context) {
  for (FieldSpec& field : context.dataset.fields) {
    for (const AxisSharding& axis : plan.partitioning) {
      const auto annotation = axis.annotations.find(field.name);
      if (annotation == axis.annotations.end() || !axis.LoaderShards(annotation->second)) continue;
      field.parts *= static_cast<int>(axis.size);
      field.part =
          field.part * static_cast<int>(axis.size) + plan.mesh.CoordinateOf(context.rank, axis);
    }
  }
}

std::function<void(TrialContext&)> Completion(const ParallelProgram& parallel) {
  std::vector<StoredRankProgram> programs;
  for (const auto& [startup, main, schedule] : parallel.programs) {
    programs.push_back({Serialize(main), Serialize(startup), schedule,
                        main.outputs.empty() ? "" : main.name(main.outputs.back())});
  }
  const ParallelProgram topology{.plan = parallel.plan,
                                 .pipeline_groups = parallel.pipeline_groups};
  return [programs = std::move(programs), topology](TrialContext& context) {
    const StoredRankProgram& own = programs[context.rank / topology.plan.mesh.size()];
    context.main_program = own.main;
    context.startup_program = own.startup;
    context.schedule = own.schedule;
    context.loss_variable = own.loss;
    context.groups = topology.GroupsOf(context.rank);
    ShardDataset(topology.plan, context);
  };
}

}  // namespace

ModelPacker::ModelPacker(ModelSource source, PackOptions options, const OpRegistry& registry)
    : kind_(KindOf(source.spec.name)),
      source_(std::move(source)),
      options_(std::move(options)),
      ops_(WithInterimOps(registry)) {
  LoadModel();
  const Program base = model_.forward;
  Adapt();

  TrialContext& context = common_.context;
  context.dataset.shuffles = source_.shuffles;
  context.loss_variable = model_.forward.name(model_.forward.outputs.back());
  context.dataset.fields = model_.fields;
  context.dataset.batch_size = model_.batch_size;
  context.model = model_.description;
  context.parameter_count = ParameterCount(model_.forward);
  context.synthetic_weights = model_.synthetic_weights && options_.params.empty();

  if (!source_.data.empty()) {
    const std::string& input = model_.fields.front().name;
    Require(!options_.feeds.contains(input), "--data and --feed both give {}", input);
    UseDataFiles(source_, common_);
  }
  ApplyOptions(options_, common_);
  AlignDataFiles(common_);
  // A rank's own program may lack the op that bounds an input.
  SettleSyntheticRanges(model_.forward, context.dataset.fields);
  const std::map<std::string, DType> stored_types = AddOwnWeights(base);
  if (options_.params.empty()) KeepFrozenAsStored(stored_types);
  if (source_.evaluates) SetEvaluationMode(model_);
  if (source_.default_learning_rate && has_given_weights() && !model_.update)
    source_.recipe.learning_rate = Recipe::kFineTuningRate;
}

void ModelPacker::LoadModel() {
  ModelSpec& spec = source_.spec;
  Require(spec.shapes.empty() || kind_ == Kind::kArchive,
          "--shape is for a .pt2 archive or Paddle's files");
  if (kind_ == Kind::kArchive || kind_ == Kind::kSavedTrial) {
    Require(!spec.document_separator && !spec.architecture.masked_lm,
            "--document_separator and --head cannot change a model that is exported or saved");
    model_ = kind_ == Kind::kArchive ? ModelOfArchive(source_, options_, ops_, archive_)
                                     : AdoptTrial(source_, options_, ops_, common_);
    return;
  }
  for (const auto& [name, file] : options_.feeds) spec.fed_inputs.push_back(name);
  // One label for each sample asks for a classifier, whatever the checkpoint was trained as.
  if (const auto labels = options_.feeds.find("labels");
      labels != options_.feeds.end() && !spec.architecture.masked_lm &&
      WithConfig(spec).architecture.masked_lm.value_or(false)) {
    const Shape shape = NpyFile(labels->second).shape();
    spec.architecture.masked_lm = shape.size() > 1 && shape[1] > 1;
  }
  if (StoresUntiedHead(spec)) {
    spec.architecture.tied_head = false;
    common_.notes.emplace_back(
        "the configuration ties lm_head.weight to the word embeddings, but the checkpoint holds "
        "different values for the two; as in transformers, they are not tied");
  }
  model_ = BuildModel(spec, ops_);
}

// Parameters that `--params` leaves out keep the model's own weights, the published ones too.
std::map<std::string, DType> ModelPacker::AddOwnWeights(const Program& base) {
  std::map<std::string, int64_t> variables;
  for (const State& state : model_.forward.state)
    variables[state.name] = model_.forward.type(state.last()).elements();
  const Strings absent = VariablesNotIn(options_.params, variables);
  std::map<std::string, DType> stored_types;
  if (!options_.params.empty() && absent.empty()) return stored_types;
  const ModelSpec& spec = source_.spec;
  if (kind_ == Kind::kArchive) {
    AddArchiveWeights(spec, archive_, common_);
    for (const auto& [name, entry] : archive_.state_dict) stored_types[name] = entry.stored_type;
  } else if (kind_ == Kind::kConfiguration) {
    if (!source_.only_planned || HasReadableWeights(spec))
      stored_types = AddPublishedWeights(spec, base, common_);
    const DType published = WithConfig(spec).architecture.stored_type;
    for (const State& state : base.state) stored_types.try_emplace(state.name, published);
  }
  if (!absent.empty()) {
    common_.notes.push_back(NoteOnAbsentParameters(
        options_.params, absent,
        common_.context.weights.empty() ? "random values" : "the model's own weights"));
  }
  return stored_types;
}

Strings ModelPacker::HeadsBesideAdapters() const {
  Strings heads;
  for (const State& state : model_.forward.state) {
    const bool is_ours = kind_ == Kind::kBuiltIn || kind_ == Kind::kConfiguration;
    if (is_ours && (state.name.starts_with("classifier.") || state.name.starts_with("pooler.")))
      heads.push_back(state.name);
  }
  return heads;
}

void ModelPacker::Adapt() {
  if (source_.lora.rank == 0 && source_.frozen.empty()) return;
  const bool is_published = kind_ == Kind::kConfiguration;
  const ModelSpec sized = is_published ? WithConfig(source_.spec) : ModelSpec();
  const PlaceOf place_of = [&](const std::string& parameter, const Shape& shape) {
    const Origin origin = is_published ? OriginOf(sized, parameter, shape) : Origin{parameter};
    const std::string name = is_published ? PublishedName(sized.name, origin.name) : parameter;
    // In transformers, a router is no linear layer, and neither is a bare matrix in any module.
    const bool is_linear = is_published ? !parameter.ends_with(".mlp.gate.weight")
                                        : kind_ != Kind::kArchive || name.ends_with(".weight");
    return ModulePlace{is_linear ? name.substr(0, name.rfind('.')) : "", origin.all_columns,
                       origin.first_column};
  };
  source_.lora.by_module_calls = kind_ == Kind::kArchive;
  if (source_.lora.rank > 0)
    adapters_ = AddAdapters(model_, source_.lora, HeadsBesideAdapters(), place_of, ops_);
  if (!adapters_.empty()) stateful_modules_ = StatefulModules(archive_, model_.forward, adapters_);
  Require(source_.frozen.empty() || !model_.update,
          "the saved trial's optimizer would still update what --freeze names; add --optimizer");
  Freeze(model_, source_.frozen, place_of);
}

void ModelPacker::KeepFrozenAsStored(const std::map<std::string, DType>& stored_types) {
  const auto stored_type = [&](const std::string& name) {
    return stored_types.contains(name) ? stored_types.at(name) : DType::kFloat32;
  };
  for (const auto& [name, dtype] : KeepFrozenInHalf(model_, stored_type, ops_)) {
    const auto file = common_.made_files.find("weights/" + name);
    if (file == common_.made_files.end()) continue;
    file->second = [in_fp32 = file->second, half = dtype] {
      const std::string bytes = in_fp32();
      return SerializeWeight(Downcast(TensorOf(ParseWeights(bytes).front()), half));
    };
  }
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
  if (const fs::path given = source_.spec.name; kind_ == Kind::kArchive) {
    files.insert(given);
  } else if (kind_ != Kind::kBuiltIn) {
    const fs::path folder = fs::is_directory(given) ? given : FolderOf(given);
    add_weights(folder, ".safetensors");
    if (kind_ == Kind::kSavedTrial) {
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

PendingTensors ModelPacker::AsPublished(const PendingTensors& variables) const {
  if (kind_ == Kind::kArchive && adapters_.empty()) return AsStateDict(archive_, variables);
  const Strings heads = HeadsBesideAdapters();
  PendingTensors parameters;
  for (const State& state : model_.forward.state) {
    const auto found = variables.find(state.name);
    const bool is_saved =
        adapters_.empty() ? state.is_parameter : std::ranges::count(heads, state.name) > 0;
    if (is_saved && found != variables.end() && found->second.dtype == DType::kFloat32)
      parameters.insert(*found);
  }
  for (const auto& entry : AsStateDict(archive_, variables)) {
    const auto holds = [&](const std::string& module) {
      return entry.first.starts_with(module + ".");
    };
    if (std::ranges::any_of(stateful_modules_, holds)) parameters.insert(entry);
  }
  if (kind_ == Kind::kConfiguration) parameters = shakedown::AsPublished(source_.spec, parameters);
  return adapters_.empty() ? parameters : AsPeftTensors(adapters_, variables, parameters);
}

std::string ModelPacker::PublishedConfig() const {
  const bool is_published = kind_ == Kind::kConfiguration;
  const ModelSpec& spec = source_.spec;
  if (adapters_.empty()) return is_published ? shakedown::PublishedConfig(spec) : "";
  const bool classifies = !HeadsBesideAdapters().empty();
  // peft has no task for a masked language model.
  const bool has_task = is_published && (classifies || WithConfig(spec).name != "bert");
  return PeftConfig(source_.lora, adapters_,
                    classifies ? Strings{"classifier", "pooler"} : stateful_modules_,
                    is_published ? fs::canonical(FolderOf(ConfigFile(spec.name))).string() : "",
                    !has_task    ? ""
                    : classifies ? "SEQ_CLS"
                                 : "CAUSAL_LM");
}

ParallelProgram ModelPacker::Divide(const Strategy& strategy, const PassObserver& observer) const {
  return Divide(strategy, options_.budget, observer);
}

ParallelProgram ModelPacker::Divide(const Strategy& strategy, const MemoryBudget& budget,
                                    const PassObserver& observer) const {
  return Parallelize(model_, source_.recipe, CompileStrategy(strategy, model_), ops_, observer,
                     LimitOf(budget, ops_));
}

TrialDraft ModelPacker::Draft(const Strategy& strategy, const ParallelProgram& parallel) const {
  TrialDraft draft = common_;
  draft.complete = Completion(parallel);
  TrialContext& context = draft.context;
  const ParallelPlan& plan = parallel.plan;
  context.world_size = plan.ranks();
  context.shardings = parallel.shardings;
  context.strategy = ToString(strategy);
  context.program_format = ProgramFormat::kIr;
  context.first_pipeline_group = plan.first_pipeline_group();
  const DeviceMesh expert_mesh = plan.expert_mesh.value_or(DeviceMesh());
  for (const MeshAxis& axis : expert_mesh.axes()) context.expert_mesh.push_back(axis.group_id);
  if (parallel.excess_bytes > 0) {
    draft.notes.push_back(fmt::format(
        "with all that it can recompute, a rank still needs {} more than the memory limit",
        FormatBytes(parallel.excess_bytes)));
  } else if (!parallel.recomputed.empty()) {
    draft.notes.push_back("to fit, it " + parallel.recomputed);
  }
  if (plan.pipeline_ranks() > 1)
    context.loss_rank = (plan.rank_of_stage.back() + 1) * plan.mesh.size() - 1;
  if (!options_.params.empty()) UseWeights(options_.params, parallel.global_step, draft);
  // Weights that come from a checkpoint include its learning rate, its place in the schedule
  // and its count of overflows, none of which is this run's.
  if (!model_.update) {
    for (const std::string name : {"learning_rate", "steps_taken", kSkippedSteps}) {
      if (std::ranges::count(model_.forward.state, name, &State::name) == 0)
        draft.made_files.erase("weights/" + name);
    }
  }
  return draft;
}

void UseWeights(const fs::path& path, const Program& global_step, TrialDraft& draft) {
  AddWeights(path, VariablesOf(global_step), draft);
}

TrialDraft DraftFromModel(const ModelSource& source, const PackOptions& options,
                          const OpRegistry& registry, const PassObserver& observer) {
  const ModelPacker packer(source, options, registry);
  return packer.Draft(source.strategy, packer.Divide(source.strategy, observer));
}

}  // namespace shakedown
