#include "tuner/trial/loaded_trial.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/strings.h"
#include "dataloader/npy.h"
#include "graph/op_view.h"
#include "graph/verifier.h"
#include "ops/reader/read.h"
#include "tuner/import/load_context.h"
#include "tuner/parallel/unroll.h"
#include "tuner/trial/synthetic_ranges.h"
#include "tuner/trial/synthetic_startup.h"

namespace shakedown {
namespace {

// Fields that the program does not read are ignored.
DatasetSpec DatasetFor(const Program& main, const DatasetSpec& saved) {
  DatasetSpec dataset = saved;
  dataset.fields.clear();
  for (const ValueId feed : main.feeds) {
    const auto found = std::ranges::find(saved.fields, main.name(feed), &FieldSpec::name);
    if (found == saved.fields.end()) {
      Fail(ErrorType::kNotFound, "the dataset has no input {}, which the program reads",
           main.name(feed));
    }
    FieldSpec& field = dataset.fields.emplace_back(*found);
    Require(field.LocalType() == main.type(feed),
            "input {} is {} in the dataset but {} in the program", field.name,
            ToString(field.LocalType()), ToString(main.type(feed)));
  }
  SettleSyntheticRanges(main, dataset.fields);
  return dataset;
}

std::optional<std::pair<double, double>> SavedExtremes(const DatasetSpec& dataset,
                                                       const fs::path& folder,
                                                       const std::string& feed) {
  const auto field = std::ranges::find(dataset.fields, feed, &FieldSpec::name);
  if (folder.empty() || field == dataset.fields.end() || field->source != SourceKind::kNpy)
    return std::nullopt;
  const HostTensor saved = NpyFile(PathInside(folder, field->file)).ReadAll();
  std::pair<double, double> extremes(INFINITY, -INFINITY);
  for (int64_t i = 0; i < saved.type.elements(); ++i)
    extremes = {std::min(extremes.first, saved.At(i)), std::max(extremes.second, saved.At(i))};
  return extremes;
}

// Weight files hold global tensors, of which the program has this rank's shards.
std::vector<DeclaredVariable> WithGlobalShapes(std::vector<DeclaredVariable> variables,
                                               const ShardingSpecs& shardings) {
  for (DeclaredVariable& variable : variables) {
    const auto sharding = shardings.find(variable.name);
    if (sharding != shardings.end()) variable.shape = sharding->second.shape;
  }
  return variables;
}

void RequireInitialized(const LoadedTrial& trial) {
  std::unordered_set<std::string_view> initialized;
  for (const State& state : trial.startup.state) {
    if (state.in != kNoValue) {
      Fail(ErrorType::kPreconditionNotMet, "the startup program reads {} before writing it",
           state.name);
    }
    initialized.insert(state.name);
  }
  Require(trial.startup.feeds.empty(), "the startup program reads {}, which nothing writes",
          trial.startup.feeds.empty() ? "" : trial.startup.name(trial.startup.feeds.front()));
  Strings missing;
  for (const State& state : trial.main.state) {
    const bool given =
        initialized.contains(state.name) || trial.weights.by_name().contains(state.name);
    if (state.in != kNoValue && !given) missing.push_back(state.name);
  }
  if (missing.empty()) return;
  const size_t count = missing.size();
  missing.resize(std::min<size_t>(count, 8));
  // With weights, what is missing is a file.
  Fail(trial.weights.by_name().empty() ? ErrorType::kPreconditionNotMet : ErrorType::kNotFound,
       "the main program reads {} variable(s) that neither the startup program nor the weights "
       "give: {}{}",
       count, Join(missing), count > missing.size() ? ", ..." : "");
}

}  // namespace

LoadedTrial LoadPrograms(const SavedPrograms& saved, const TrialContext& context,
                         const OpRegistry& registry, const fs::path& folder, bool forward_only) {
  if (const Strings unsupported = saved.UnsupportedOps(registry); !unsupported.empty()) {
    Fail(ErrorType::kUnimplemented, "unsupported ops: {}; docs/ops.md lists the supported ones",
         Join(unsupported));
  }
  ImportRequest request{.loss = context.loss_variable, .forward_only = forward_only};
  for (const auto& [id, ranks] : context.groups) request.group_sizes[id] = std::ssize(ranks);
  for (const FieldSpec& field : context.dataset.fields) {
    request.feed_shapes[field.name] = field.LocalType().shape;
  }
  request.extremes_of_feed = [&](const std::string& feed) {
    return SavedExtremes(context.dataset, folder, feed);
  };
  auto [startup, main] = saved.Import(registry, request);
  for (const Program* const program : {&startup, &main}) {
    ForEachOp(program->ops, [](const Op& op) {
      Require(!op.Is(Trait::kDataSource),
              "a stored program takes its data as feeds, not from op {}", op.def->name);
    });
  }
  if (!context.loss_variable.empty()) {
    const TensorType& loss = main.type(main.outputs.back());
    Require(IsFloat(loss.dtype) && loss.elements() == 1, "the loss {} must be one number, not {}",
            context.loss_variable, ToString(loss));
  }

  const bool has_no_weights = context.startup_program.empty() && context.weights.empty();
  LoadedTrial trial{
      .startup = has_no_weights ? SyntheticStartup(main, registry) : std::move(startup),
      .dataset = DatasetFor(main, context.dataset),
      .synthetic_weights = has_no_weights || context.synthetic_weights};
  trial.stored_main = main;
  if (!context.schedule.empty()) {
    main = Unroll(main, registry, context.schedule);
    Within("the schedule", [&unrolled = main] { Verify(unrolled); });
  }
  trial.main = WithReader(std::move(main), registry);
  return trial;
}

LoadedTrial LoadTrial(const TrialContext& context, const fs::path& folder,
                      const OpRegistry& registry) {
  const std::unique_ptr<SavedPrograms> saved = OpenPrograms(context);
  LoadedTrial trial = LoadPrograms(*saved, context, registry, folder);
  if (!context.weights.empty()) {
    // A stage may have none of the variables that were saved.
    trial.weights = SavedWeights(PathInside(folder, context.weights),
                                 WithGlobalShapes(saved->Variables(), context.shardings),
                                 context.HasPipeline());
  }
  RequireInitialized(trial);
  return trial;
}

int64_t ParameterCount(const Program& program) {
  int64_t count = 0;
  for (const State& state : program.state) {
    if (state.is_parameter) count += program.type(state.last()).elements();
  }
  return count;
}

}  // namespace shakedown
