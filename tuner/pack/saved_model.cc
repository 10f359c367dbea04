#include "tuner/pack/saved_model.h"

#include <algorithm>
#include <set>

#include "graph/backward.h"
#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"
#include "tuner/import/paddle/program_desc.h"
#include "tuner/parallel/strategy.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

// Among one rank they change nothing.
Program WithoutCollectives(const Program& program, const OpRegistry& registry) {
  Rewriter rewriter(registry, program);
  return rewriter.Run([&](const Op& op) {
    if (!op.def->collective) return rewriter.Copy(op);
    for (size_t i = 0; i < op.outputs[0].size(); ++i) {
      rewriter.Replace(
          op.outputs[0][i],
          rewriter.builder().Emit("assign", {{"X", rewriter.Mapped(op.inputs[0].at(i))}}));
    }
  });
}

Program ForwardOf(const Program& main) {
  std::vector<bool> given(main.values.size());
  for (const Op& op : main.ops) {
    for (const ValueId output : Flatten(op.outputs)) given[output] = op.def->name == "read";
  }
  const ValueId loss = main.outputs.back();
  Program forward = Subprogram(main, NeededOps(main, {loss}, given), {loss});
  Require(!forward.ops.empty(), "no op computes the loss {}, so there is nothing to train",
          main.name(loss));
  for (Op& op : forward.ops) op.role = Role::kForward;
  return forward;
}

// What the optimizer's results need, from the gradients on. Those are its feeds.
std::optional<Program> UpdateOf(const Program& main, const Program& forward) {
  std::set<std::string_view> updated_early;
  for (const State& state : forward.state) {
    if (state.out != kNoValue) updated_early.insert(state.name);
  }
  Values roots;
  std::vector<bool> given(main.values.size());
  const std::vector<bool> fed = Downstream(
      main, main.ops.front().def->name == "read" ? main.ops.front().outputs[0] : Values());
  bool optimizes = false;
  for (const Op& op : main.ops) {
    for (const ValueId output : Flatten(op.outputs))
      given[output] = op.role != Role::kOptimize && fed[output];
    optimizes = optimizes || OpView(main, op).Has("Param");
  }
  if (!optimizes) return std::nullopt;
  for (const State& state : main.state) {
    if (state.out != kNoValue && !given[state.out] && !updated_early.contains(state.name))
      roots.push_back(state.out);
  }
  Program update = Subprogram(main, NeededOps(main, roots, given), {});
  for (Op& op : update.ops) op.role = Role::kOptimize;
  return update;
}

// What a saved program's own backward pass and optimizer say about what trains.
struct SavedTraining {
  explicit SavedTraining(const ProgramDesc& program) {
    for (const VarDesc& variable : program.blocks[0].vars) variables.insert(variable.name);
    for (const OpDesc* const op : ReachableOps(program)) {
      has_paddles_backward |= RoleBits(*op) == (kRoleBackward | kRoleLoss);
      if (const auto param = op->inputs.find("Param"); param != op->inputs.end())
        updated.insert(param->second.begin(), param->second.end());
      for (const auto& [slot, names] : op->outputs) {
        for (const std::string& name : names) {
          if (const size_t suffix = name.find(kGradSuffix); suffix != std::string::npos)
            differentiated.insert(name.substr(0, suffix));
        }
      }
    }
  }

  bool has_paddles_backward = false;
  std::set<std::string> variables;
  std::set<std::string> differentiated;
  std::set<std::string> updated;
};

// The marks in a file are not the whole story: `no_grad_set` and an optimizer's parameter list
// leave none, and old versions of Paddle saved none at all.
void StopWhereTheSavedProgramDoes(Program& forward, const SavedTraining& saved) {
  Values differentiated;
  for (const State& state : forward.state) {
    if (state.is_parameter && saved.differentiated.contains(state.name))
      differentiated.push_back(state.in);
  }
  if (saved.has_paddles_backward) {
    Program marked = forward;
    for (Value& value : marked.values) {
      if (saved.variables.contains(value.name))
        value.stop_gradient = !saved.differentiated.contains(value.name);
    }
    // Otherwise a pass has renamed the gradients, and their names tell nothing.
    if (ReachedByGradient(marked, marked.outputs.back(), differentiated) == differentiated)
      forward = std::move(marked);
  }
  for (const State& state : forward.state) {
    const bool frozen = saved.updated.empty() ? saved.has_paddles_backward &&
                                                    !saved.differentiated.contains(state.name)
                                              : !saved.updated.contains(state.name);
    if (state.is_parameter && frozen) forward.values[state.in].stop_gradient = true;
  }
}

// Only the forward ops are kept, since backward's may have the old size in their attributes.
TrialContext ForwardWithBatch(TrialContext context, int64_t batch_size) {
  for (FieldSpec& field : context.dataset.fields) {
    if (field.type.rank() > 0 && field.global_rows() == context.dataset.batch_size)
      field.type.shape[0] = batch_size;
  }
  context.dataset.batch_size = batch_size;
  ProgramDesc program = ParseProgramDesc(context.main_program);
  std::erase_if(program.blocks[0].ops, [](const OpDesc& op) {
    return (RoleBits(op) & (kRoleBackward | kRoleOptimize)) != 0;
  });
  context.main_program = Serialize(program);
  return context;
}

}  // namespace

Model ModelOfTrial(const TrialContext& context, const fs::path& folder, const OpRegistry& registry,
                   std::optional<int64_t> batch_size) {
  Require(context.world_size == 1 &&
              (context.strategy.empty() || ParseStrategy(context.strategy) == Strategy()),
          "a saved trial is a model only if it was packed with no strategy, and this one has {}",
          context.strategy);
  Require(!context.loss_variable.empty(),
          "the saved trial has no loss to train on; pack it with --loss");
  LoadedTrial trial = LoadTrial(context, folder, registry);
  const Program main = WithoutCollectives(trial.main, registry);
  Model model{.startup = WithoutCollectives(trial.startup, registry),
              .forward = ForwardOf(main),
              .batch_size = context.dataset.batch_size,
              .description = context.model,
              .synthetic_weights = trial.synthetic_weights};
  model.update = UpdateOf(main, model.forward);
  if (batch_size) {
    trial = LoadPrograms(ForwardWithBatch(context, *batch_size), registry);
    const std::vector<State> variables =
        std::exchange(model.forward, ForwardOf(WithoutCollectives(trial.main, registry))).state;
    // Without the gradients, loading cannot tell which of them train.
    std::set<std::string_view> parameters;
    for (const State& state : variables) {
      if (state.is_parameter) parameters.insert(state.name);
    }
    for (State& state : model.forward.state) state.is_parameter = parameters.contains(state.name);
    model.batch_size = *batch_size;
  }
  StopWhereTheSavedProgramDoes(model.forward,
                               SavedTraining(ParseProgramDesc(context.main_program)));
  for (const ValueId feed : model.forward.feeds) {
    model.fields.push_back(
        *std::ranges::find(trial.dataset.fields, model.forward.name(feed), &FieldSpec::name));
  }
  return model;
}

}  // namespace shakedown
