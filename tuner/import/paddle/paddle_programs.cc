#include "tuner/import/paddle/paddle_programs.h"

#include <algorithm>
#include <future>
#include <set>
#include <unordered_set>
#include "graph/backward.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {

namespace {

// Older Paddle versions do not say which variables are parameters, and newer ones count running
// statistics among them. A parameter has a gradient; or else it is never written, and is marked or
// belongs to a program with neither marks nor gradients.
void MarkParameters(Program& program) {
  std::unordered_set<std::string_view> gradients;
  for (const Value& value : program.values) {
    if (!value.gradient_of.empty()) gradients.insert(value.gradient_of);
  }
  const bool no_clue =
      gradients.empty() && std::ranges::none_of(program.state, &State::is_parameter);
  for (State& state : program.state) {
    const bool constant = state.out == kNoValue && IsFloat(program.type(state.in).dtype);
    state.is_parameter = state.in != kNoValue && (gradients.contains(state.name) ||
                                                  (constant && (state.is_parameter || no_clue)));
  }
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

// Version 2 kept these facts in lists beside the program, and in the names of values.
void MarkVersion2Fields(const ProgramDescExtras& extras, Program& program) {
  const std::set<std::string_view> on_host(extras.on_host.begin(), extras.on_host.end());
  const std::set<std::string_view> tied(extras.tied_copies.begin(), extras.tied_copies.end());
  for (State& state : program.state) {
    state.on_host = on_host.contains(state.name);
    state.is_tied_copy = tied.contains(state.name);
  }
  for (Op& op : program.ops) {
    const Values outputs = Flatten(op.outputs);
    op.recomputed =
        !outputs.empty() && program.name(outputs[0]).find("@again") != std::string::npos;
  }
}

std::string ListingOf(const ProgramDesc& program) {
  const auto slots = [](const OpDesc::Slots& all) {
    Strings parts;
    for (const auto& [slot, names] : all) parts.push_back(slot + "=" + Join(names, "+"));
    return Join(parts);
  };
  std::string text;
  for (const OpDesc* op : ReachableOps(program)) {
    text += fmt::format("{}({}) -> ({})\n", op->type, slots(op->inputs), slots(op->outputs));
  }
  return text;
}

class PaddlePrograms : public SavedPrograms {
 public:
  explicit PaddlePrograms(const TrialContext& context) : extras_(context.extras) {
    auto parsed = std::async(std::launch::async, [&] {
      if (context.startup_program.empty()) return;
      startup_ =
          Within("the startup program", [&] { return ParseProgramDesc(context.startup_program); });
    });
    main_ = Within("the main program", [&] { return ParseProgramDesc(context.main_program); });
    parsed.get();
  }

  Strings UnsupportedOps(const OpRegistry& registry) const override {
    std::set<std::string> types;
    for (const ProgramDesc* desc : {&main_, &startup_}) {
      for (std::string& type : shakedown::UnsupportedOps(*desc, registry))
        types.insert(std::move(type));
    }
    return {types.begin(), types.end()};
  }

  std::vector<DeclaredVariable> Variables() const override { return VariablesOf(main_); }

  std::pair<std::string, std::string> Listings() const override {
    return {ListingOf(startup_), ListingOf(main_)};
  }

  ProgramPair Import(const OpRegistry& registry, const ImportRequest& request) const override {
    // It has about as many ops as the main program.
    auto startup = std::async(std::launch::async, [&] {
      return Within("the startup program", [&] { return shakedown::Import(startup_, registry); });
    });
    ImportOptions options{.feed_shapes = request.feed_shapes,
                          .group_sizes = request.group_sizes,
                          .startup = &startup_,
                          .may_train = !request.loss.empty(),
                          .extremes_of_feed = request.extremes_of_feed};
    if (!request.loss.empty()) options.outputs = {request.loss};
    Program main = Within("the main program", [&] {
      if (!request.forward_only) return shakedown::Import(main_, registry, options);
      ProgramDesc forward = main_;
      std::erase_if(forward.blocks[0].ops, [](const OpDesc& op) {
        return (RoleBits(op) & (kRoleBackward | kRoleOptimize)) != 0;
      });
      return shakedown::Import(forward, registry, options);
    });
    MarkParameters(main);
    MarkVersion2Fields(extras_, main);
    return {startup.get(), std::move(main)};
  }

  void MarkFrozen(Program& forward) const override {
    StopWhereTheSavedProgramDoes(forward, SavedTraining(main_));
  }

 private:
  const ProgramDescExtras& extras_;
  ProgramDesc main_;
  ProgramDesc startup_{{BlockDesc()}};
};

}  // namespace

std::unique_ptr<SavedPrograms> OpenPaddlePrograms(const TrialContext& context) {
  return std::make_unique<PaddlePrograms>(context);
}

std::vector<DeclaredVariable> VariablesOf(const ProgramDesc& program) {
  std::vector<DeclaredVariable> variables;
  for (const BlockDesc& block : program.blocks) {
    for (const VarDesc& var : block.vars) {
      if (var.persistable && var.dtype)
        variables.push_back({var.name, *var.dtype, var.dims, var.is_parameter});
    }
  }
  return variables;
}

}  // namespace shakedown
