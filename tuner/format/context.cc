#include "tuner/format/context.h"

#include <xxhash.h>

#include <algorithm>
#include <climits>

#include "tuner/format/context.pb.h"

namespace shakedown {
namespace {

constexpr std::string_view kFormat = "shakedown.trial_context";

void ToWire(const FieldSpec& field, wire::Field& saved) {
  saved.set_name(field.name);
  saved.set_dtype(static_cast<int>(field.type.dtype));
  saved.mutable_shape()->Add(field.type.shape.begin(), field.type.shape.end());
  saved.set_parts(field.parts);
  saved.set_part(field.part);
  saved.set_source(static_cast<int>(field.source));
  saved.set_file(field.file);
  saved.set_shift(field.shift);
  saved.set_stream(field.stream);
  saved.set_low(field.low);
  saved.set_high(field.high);
  if (field.uses_last_token) saved.set_uses_last_token(true);
  for (const DataFile& file : field.more_files) {
    wire::DataFile& entry = *saved.add_more_files();
    entry.set_source(static_cast<int>(file.source));
    entry.set_name(file.name);
  }
}

FieldSpec FromWire(const wire::Field& saved) {
  const auto kind_of = [&](int code) {
    Require(code >= 0 && code <= static_cast<int>(SourceKind::kNpyTokens),
            "input {} has an unknown kind of source", saved.name());
    return static_cast<SourceKind>(code);
  };
  const SourceKind source = kind_of(saved.source());
  std::vector<DataFile> more_files;
  for (const wire::DataFile& file : saved.more_files())
    more_files.push_back({kind_of(file.source()), file.name()});
  return {.name = saved.name(),
          .type = {DTypeOfCode(saved.dtype()), Shape(saved.shape().begin(), saved.shape().end())},
          .parts = saved.parts(),
          .part = saved.part(),
          .source = source,
          .file = saved.file(),
          .shift = saved.shift(),
          .stream = saved.stream(),
          .low = saved.low(),
          .high = saved.high(),
          .more_files = std::move(more_files),
          .uses_last_token = saved.uses_last_token()};
}

void ParallelismToWire(const TrialContext& context, wire::TrialContext& saved) {
  for (const auto& [variable, sharding] : context.shardings) {
    wire::Layout& entry = *saved.add_layouts();
    entry.set_variable(variable);
    entry.mutable_shape()->Add(sharding.shape.begin(), sharding.shape.end());
    entry.mutable_summed_rings()->Add(sharding.partial_groups.begin(),
                                      sharding.partial_groups.end());
    for (const DimShard& shard : sharding.shards) {
      wire::Layout::Cut& written = *entry.add_cuts();
      written.set_dimension(shard.dimension);
      written.set_ring_id(shard.group_id);
      written.set_parts(shard.parts);
      written.set_size(shard.size);
      if (shard.outer != 1) written.set_outer(shard.outer);
      if (shard.mirrored) written.set_mirrored(true);
    }
  }
  for (const Action& action : context.schedule) {
    wire::Action& entry = *saved.add_actions();
    entry.set_kind(static_cast<uint32_t>(action.kind));
    entry.set_stage(action.stage);
    entry.set_micro_batch(action.micro_batch);
  }
  for (const std::string& name : context.extras.on_host) saved.add_on_host(name);
  for (const std::string& name : context.extras.tied_copies) saved.add_borrowed(name);
  saved.mutable_expert_mesh()->Add(context.expert_mesh.begin(), context.expert_mesh.end());
  saved.set_first_pipeline_group(context.first_pipeline_group);
  if (context.loss_rank) saved.set_loss_rank(*context.loss_rank);
  saved.set_parameter_count(context.parameter_count);
  saved.set_synthetic_weights(context.synthetic_weights);
}

void ParallelismFromWire(const wire::TrialContext& saved, TrialContext& context) {
  for (const wire::Layout& entry : saved.layouts()) {
    ShardingSpec& sharding = context.shardings[entry.variable()];
    sharding.shape.assign(entry.shape().begin(), entry.shape().end());
    sharding.partial_groups.assign(entry.summed_rings().begin(), entry.summed_rings().end());
    for (const wire::Layout::Cut& shard : entry.cuts()) {
      sharding.shards.push_back({shard.dimension(), shard.ring_id(), shard.parts(), shard.size(),
                                 shard.outer(), shard.mirrored()});
    }
  }
  for (const wire::Action& action : saved.actions()) {
    Require(action.kind() <= static_cast<uint32_t>(Action::Kind::kSendBackward),
            "the schedule has an unknown kind of action");
    context.schedule.push_back(
        {static_cast<Action::Kind>(action.kind()), action.stage(), action.micro_batch()});
  }
  constexpr int64_t kMaxMeshAxes = 64;
  context.expert_mesh.assign(saved.expert_mesh().begin(), saved.expert_mesh().end());
  context.first_pipeline_group = saved.first_pipeline_group();
  Require(context.first_pipeline_group >= 0 && context.first_pipeline_group <= kMaxMeshAxes,
          "a mesh can have at most {} axes", kMaxMeshAxes);
  if (saved.has_loss_rank()) {
    context.loss_rank = saved.loss_rank();
    Require(saved.loss_rank() >= 0 && saved.loss_rank() < context.world_size,
            "there is no rank {} to report the loss", saved.loss_rank());
  }
  context.extras = {{saved.on_host().begin(), saved.on_host().end()},
                    {saved.borrowed().begin(), saved.borrowed().end()}};
  context.parameter_count = saved.parameter_count();
  context.synthetic_weights = saved.synthetic_weights();
}

// Version 2 lists only the forward and backward passes of a rank's one stage. Its programs are
// ProgramDescs, which the Paddle importer turns into the IR when they are loaded.
void MigrateVersion2(const wire::TrialContext& saved, TrialContext& context) {
  for (const wire::Turn& turn : saved.schedule()) {
    AppendWithTransfers(context.schedule,
                        {turn.backward() ? Action::Kind::kBackward : Action::Kind::kForward, 0,
                         turn.micro_batch()});
  }
}

void RequireOurFormat(std::string_view bytes) {
  Require(!bytes.empty(), "the file is empty");
  // After the field's tag and length.
  const std::string_view start = bytes.substr(std::min<size_t>(bytes.size(), 2), kFormat.size());
  Require(bytes.front() == '\n' && kFormat.starts_with(start),
          "not a Shakedown context; make one with `shakedown pack`");
  Require(bytes.size() <= INT_MAX, "a context cannot be larger than 2 GiB");
}

bool LiesIn(const fs::path& path, const fs::path& folder) {
  const fs::path relative =
      fs::weakly_canonical(fs::absolute(path)).lexically_relative(fs::canonical(folder));
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

Ints TrialContext::MeshOf(const ShardingSpec& sharding) const {
  const auto only_of_experts = [&](int64_t axis) {
    return axis >= first_pipeline_group && sharding.Names(axis);
  };
  const bool of_experts = std::ranges::any_of(expert_mesh, only_of_experts);
  Ints axes;
  for (const auto& [id, members] : groups) {
    if (of_experts ? std::ranges::count(expert_mesh, id) > 0 : id < first_pipeline_group)
      axes.push_back(id);
  }
  return axes;
}

int TrialContext::PipelineRanks() const {
  return HasPipeline() ? static_cast<int>(groups.at(first_pipeline_group).size()) : 1;
}

std::string Serialize(const TrialContext& context) {
  wire::TrialContext saved;
  saved.set_format(std::string(kFormat));
  saved.set_version(kContextVersion);
  saved.set_program_format(static_cast<uint32_t>(context.program_format));
  saved.set_main_program(context.main_program);
  saved.set_startup_program(context.startup_program);
  for (const auto& [group_id, ranks] : context.groups) {
    wire::Group& group = *saved.add_groups();
    group.set_ring_id(group_id);
    group.mutable_ranks()->Add(ranks.begin(), ranks.end());
  }
  saved.mutable_environment()->set_rank(context.rank);
  saved.mutable_environment()->set_world_size(context.world_size);
  saved.mutable_environment()->set_device(context.device);
  saved.set_loss_variable(context.loss_variable);
  wire::Dataset& dataset = *saved.mutable_dataset();
  for (const FieldSpec& field : context.dataset.fields) ToWire(field, *dataset.add_fields());
  dataset.set_batch_size(context.dataset.batch_size);
  dataset.set_synthetic_samples(context.dataset.synthetic_samples);
  if (context.dataset.shuffles) dataset.set_shuffles(true);
  saved.set_result_file(context.result_file);
  saved.set_weights(context.weights);
  saved.set_seed(context.seed);
  ParallelismToWire(context, saved);
  saved.set_model(context.model);
  saved.set_strategy(context.strategy);
  saved.set_packed_with(context.packed_with);
  saved.set_complete(true);
  return saved.SerializeAsString();
}

TrialContext ParseOurContext(std::string_view bytes) {
  RequireOurFormat(bytes);
  wire::TrialContext saved;
  const bool parsed = saved.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (saved.version() > kContextVersion) {
    Fail(ErrorType::kUnimplemented,
         "the context has format version {}, and this Shakedown reads up to {}; upgrade it",
         saved.version(), kContextVersion);
  }
  Require(parsed && saved.IsInitialized(), "the context is cut short or damaged");
  if (saved.version() < 2) {
    Fail(ErrorType::kUnimplemented,
         "the context has format version {}, which no release wrote; pack the trial again",
         saved.version());
  }
  if (saved.program_format() > static_cast<uint32_t>(ProgramFormat::kIr))
    Fail(ErrorType::kUnimplemented,
         "the context's programs have an unknown format; upgrade Shakedown");

  TrialContext context{.main_program = saved.main_program(),
                       .startup_program = saved.startup_program(),
                       .rank = saved.environment().rank(),
                       .world_size = saved.environment().world_size(),
                       .device = saved.environment().device(),
                       .loss_variable = saved.loss_variable(),
                       .dataset = {.batch_size = saved.dataset().batch_size(),
                                   .synthetic_samples = saved.dataset().synthetic_samples(),
                                   .shuffles = saved.dataset().shuffles()},
                       .weights = saved.weights(),
                       .seed = saved.seed(),
                       .model = saved.model(),
                       .strategy = saved.strategy(),
                       .packed_with = saved.packed_with()};
  if (!saved.result_file().empty()) context.result_file = saved.result_file();
  for (const wire::Group& group : saved.groups()) {
    const std::vector<int> ranks(group.ranks().begin(), group.ranks().end());
    Require(context.groups.emplace(group.ring_id(), ranks).second,
            "process group {} is listed twice", group.ring_id());
  }
  for (const wire::Field& field : saved.dataset().fields()) {
    context.dataset.fields.push_back(FromWire(field));
  }
  context.program_format = static_cast<ProgramFormat>(saved.program_format());
  ParallelismFromWire(saved, context);
  MigrateVersion2(saved, context);
  return context;
}

std::string ContextFileName(int rank) { return fmt::format("profile_ctx.{}", rank); }

int CountContexts(const fs::path& folder) {
  int count = 0;
  std::error_code ignored;
  while (count < kMaxRanks && fs::exists(folder / ContextFileName(count), ignored)) ++count;
  return count;
}

std::vector<fs::path> InputFiles(const TrialContext& context, const fs::path& folder) {
  std::vector<fs::path> files;
  for (const FieldSpec& field : context.dataset.fields) {
    for (const DataFile& file : field.Files()) files.push_back(PathInside(folder, file.name));
  }
  if (context.weights.empty()) return files;
  files.push_back(PathInside(folder, context.weights));
  std::error_code not_a_folder;
  for (const auto& entry : fs::recursive_directory_iterator(files.back(), not_a_folder)) {
    files.push_back(entry.path());
  }
  return files;
}

void RequireNoLinksOut(const TrialContext& context, const fs::path& folder) {
  for (const fs::path& file : InputFiles(context, folder)) {
    if (LiesIn(file, folder)) continue;
    Fail(ErrorType::kPermissionDenied,
         "{} leads out of the trial's folder, to {}; copy it in, or run a trial that you trust "
         "with --follow_links",
         file.string(), fs::weakly_canonical(file).string());
  }
}

fs::path ResultInside(const fs::path& folder, const fs::path& name) {
  fs::path file = PathInside(folder, name);
  if (LiesIn(FolderOf(file), folder)) return file;
  Fail(ErrorType::kPermissionDenied,
       "the context's result file, {}, leads out of its folder; give --result_filename",
       file.string());
}

void RequireDistinct(const std::vector<fs::path>& outputs, const std::vector<fs::path>& kept) {
  std::error_code absent;
  for (const fs::path& output : outputs) {
    if (!fs::exists(output, absent)) continue;
    for (const fs::path& file : kept) {
      Require(!fs::equivalent(output, file, absent),
              "{} is part of the saved trial, and will not be replaced; write somewhere else",
              output.string());
    }
  }
}

int ReportingRank(const TrialContext& context) {
  return context.loss_rank.value_or(context.HasPipeline() ? context.world_size - 1 : 0);
}

std::string ProgramHash(const TrialContext& context) {
  const auto hash = [](const std::string& bytes, uint64_t seed) {
    return XXH64(bytes.data(), bytes.size(), seed);
  };
  return fmt::format("{:016x}", hash(context.main_program, hash(context.startup_program, 0)));
}

}  // namespace shakedown
