#include "tuner/pack/saved_model.h"

#include <algorithm>
#include <set>

#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"
#include "ops/fusion/canonicalize.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/program_desc.h"
#include "tuner/parallel/strategy.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

// Among one rank they change nothing.
Program WithoutCollectives(const Program& program, const OpRegistry& registry) {
  Rewriter rewriter(registry, program);
  return rewriter.Run([&](const Op& op) {
    if (!op.Is(Trait::kCollective)) return rewriter.Copy(op);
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
    for (const ValueId output : Flatten(op.outputs)) given[output] = op.Is(Trait::kDataSource);
  }
  const ValueId loss = main.outputs.back();
  Program forward = Subprogram(main, NeededOps(main, {loss}, given), {loss});
  Require(!forward.ops.empty(), "no op computes the loss {}, so there is nothing to train",
          main.name(loss));
  for (Op& op : forward.ops) {
    op.role = Role::kForward;
    op.stage = kAnyStage;
  }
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
      main, main.ops.front().Is(Trait::kDataSource) ? main.ops.front().outputs[0] : Values());
  bool optimizes = false;
  for (const Op& op : main.ops) {
    for (const ValueId output : Flatten(op.outputs))
      given[output] = op.role != Role::kOptimize && fed[output];
    optimizes = optimizes || op.Is(Trait::kOptimizerUpdate);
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

TrialContext WithBatchSize(TrialContext context, int64_t batch_size) {
  for (FieldSpec& field : context.dataset.fields) {
    if (field.type.rank() > 0 && field.global_rows() == context.dataset.batch_size)
      field.type.shape[0] = batch_size;
  }
  context.dataset.batch_size = batch_size;
  return context;
}

}  // namespace

Model ModelOfTrial(const TrialContext& context, const fs::path& folder, const OpRegistry& registry,
                   std::optional<int64_t> batch_size) {
  Require(context.world_size == 1 &&
              (context.strategy.empty() || ParseStrategy(context.strategy) == Strategy()),
          "a saved trial is a model only if it was packed with no strategy, and this one has {}; "
          "give the model that it was packed from, which `shakedown inspect` shows",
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
  const std::unique_ptr<SavedPrograms> saved = OpenPrograms(context);
  if (batch_size) {
    trial = LoadPrograms(*saved, WithBatchSize(context, *batch_size), registry, folder,
                         /*forward_only=*/true);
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
  saved->MarkFrozen(model.forward);
  Canonicalize(model.forward, registry);
  for (const ValueId feed : model.forward.feeds) {
    model.fields.push_back(
        *std::ranges::find(trial.dataset.fields, model.forward.name(feed), &FieldSpec::name));
  }
  return model;
}

}  // namespace shakedown
