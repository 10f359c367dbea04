#include "tuner/trial/loaded_trial.h"

#include <algorithm>
#include <future>
#include <set>
#include <unordered_set>

#include "base/strings.h"
#include "graph/op_view.h"
#include "ops/reader/read.h"
#include "tuner/import/paddle/import.h"
#include "tuner/parallel/mesh.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

struct Descs {
  ProgramDesc main;
  ProgramDesc startup{{BlockDesc()}};

  explicit Descs(const TrialContext& context) {
    auto parsed = std::async(std::launch::async, [&] {
      if (context.startup_program.empty()) return;
      startup =
          Within("the startup program", [&] { return ParseProgramDesc(context.startup_program); });
    });
    main = Within("the main program", [&] { return ParseProgramDesc(context.main_program); });
    parsed.get();
  }

  Strings Unsupported(const OpRegistry& registry) const {
    std::set<std::string> types;
    for (const ProgramDesc* desc : {&main, &startup}) {
      for (std::string& type : UnsupportedOps(*desc, registry)) types.insert(std::move(type));
    }
    return {types.begin(), types.end()};
  }
};

// Older Paddle versions do not say which variables are parameters, and newer ones count running
// statistics among them. A parameter has a gradient; or else it is never written, and is marked or
// belongs to a program with neither marks nor gradients.
void MarkParameters(Program& program) {
  std::unordered_set<std::string_view> gradients;
  for (const Value& value : program.values) {
    if (value.name.ends_with(kGradSuffix)) gradients.insert(value.name);
  }
  const bool no_clue =
      gradients.empty() && std::ranges::none_of(program.state, &State::is_parameter);
  for (State& state : program.state) {
    const bool constant = state.out == kNoValue && IsFloat(program.type(state.in).dtype);
    state.is_parameter = state.in != kNoValue && (gradients.contains(GradName(state.name)) ||
                                                  (constant && (state.is_parameter || no_clue)));
  }
}

// For each value, the tightest bound that an op puts on it as an index; 0 where none does. A bound
// also reaches back to whatever the indices were computed from.
std::vector<int64_t> IndexLimits(const Program& program) {
  std::vector<const Op*> ops;
  ForEachOp(program.ops, [&](const Op& op) { ops.push_back(&op); });
  std::vector<int64_t> limits(program.values.size());
  const auto tighten = [](int64_t& bound, int64_t limit) {
    if (limit > 0 && (bound == 0 || limit < bound)) bound = limit;
  };
  std::ranges::reverse(ops);
  for (const Op* op : ops) {
    int64_t downstream = 0;
    for (const ValueId output : Flatten(op->outputs)) tighten(downstream, limits[output]);
    for (size_t slot = 0; slot < op->inputs.size(); ++slot) {
      const Slot& input = op->def->inputs[slot];
      for (const ValueId value : op->inputs[slot]) {
        if (input.index_limit) tighten(limits[value], input.index_limit({program, *op}));
        if (!input.shape_only) tighten(limits[value], downstream);
      }
    }
  }
  return limits;
}

// Fields that the program does not read are ignored.
DatasetSpec DatasetFor(const Program& main, const DatasetSpec& saved) {
  DatasetSpec dataset = saved;
  dataset.fields.clear();
  const std::vector<int64_t> limits = IndexLimits(main);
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
    if (field.source == SourceKind::kSynthetic && field.high == 0 && field.low == 0) {
      // An integer that indexes nothing is most likely a mask.
      field.high =
          IsFloat(field.type.dtype) ? 1 : static_cast<double>(limits[feed] > 0 ? limits[feed] : 2);
    }
  }
  return dataset;
}

ProgramDesc WithGlobalShapes(ProgramDesc program, const ShardingSpecs& shardings) {
  for (VarDesc& variable : program.blocks.front().vars) {
    const auto sharding = shardings.find(variable.name);
    if (variable.persistable && sharding != shardings.end()) variable.dims = sharding->second.shape;
  }
  return program;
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

LoadedTrial FromDescs(const Descs& descs, const TrialContext& context, const OpRegistry& registry) {
  if (const Strings unsupported = descs.Unsupported(registry); !unsupported.empty()) {
    Fail(ErrorType::kUnimplemented, "unsupported ops: {}", Join(unsupported));
  }
  // It has about as many ops as the main program.
  auto startup = std::async(std::launch::async, [&] {
    return Within("the startup program", [&] { return Import(descs.startup, registry); });
  });
  ImportOptions options{.startup = &descs.startup};
  for (const auto& [group_id, ranks] : context.groups)
    options.group_sizes[group_id] = std::ssize(ranks);
  for (const FieldSpec& field : context.dataset.fields) {
    options.feed_shapes[field.name] = field.LocalType().shape;
  }
  if (!context.loss_variable.empty()) options.outputs = {context.loss_variable};
  Program main = Within("the main program", [&] { return Import(descs.main, registry, options); });
  if (!context.loss_variable.empty()) {
    const TensorType& loss = main.type(main.outputs.back());
    Require(IsFloat(loss.dtype) && loss.elements() == 1, "the loss {} must be one number, not {}",
            context.loss_variable, ToString(loss));
  }
  MarkParameters(main);

  LoadedTrial trial{
      .dataset = DatasetFor(main, context.dataset),
      .synthetic_weights = context.startup_program.empty() && context.weights.empty()};
  trial.startup = trial.synthetic_weights ? SyntheticStartup(main, registry) : startup.get();
  if (!context.schedule.empty()) main = Unroll(main, registry, context.schedule);
  trial.main = WithReader(std::move(main), registry);
  trial.synthetic_weights |= context.synthetic_weights;
  const std::unordered_set<std::string> on_host(context.on_host.begin(), context.on_host.end());
  for (State& state : trial.main.state) state.on_host = on_host.contains(state.name);
  return trial;
}

}  // namespace

Strings UnsupportedOps(const TrialContext& context, const OpRegistry& registry) {
  return Descs(context).Unsupported(registry);
}

LoadedTrial LoadPrograms(const TrialContext& context, const OpRegistry& registry) {
  return FromDescs(Descs(context), context, registry);
}

LoadedTrial LoadTrial(const TrialContext& context, const fs::path& folder,
                      const OpRegistry& registry) {
  const Descs descs(context);
  LoadedTrial trial = FromDescs(descs, context, registry);
  if (!context.weights.empty()) {
    // A stage may have none of the variables that were saved.
    trial.weights = SavedWeights(PathInside(folder, context.weights),
                                 WithGlobalShapes(descs.main, context.shardings),
                                 context.groups.contains(kPipelineGroup));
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
