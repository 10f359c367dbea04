#include "tuner/pack/saved_model.h"

#include <algorithm>
#include <set>

#include "graph/program_desc.h"
#include "graph/rewriter.h"
#include "graph/subprogram.h"
#include "tuner/strategy/strategy.h"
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
  for (const ValueId feed : model.forward.feeds) {
    model.fields.push_back(
        *std::ranges::find(trial.dataset.fields, model.forward.name(feed), &FieldSpec::name));
  }
  return model;
}

}  // namespace shakedown
