#include <algorithm>
#include <map>
#include <set>

#include "graph/program.h"
#include "tuner/import/paddle/pir_translation.h"

namespace shakedown {
namespace {

bool IsGradientOp(const OpDesc& op) { return op.type.ends_with("_grad"); }

Strings AllNames(const OpDesc::Slots& slots) {
  Strings names;
  for (const auto& [slot, listed] : slots) names.insert(names.end(), listed.begin(), listed.end());
  return names;
}

std::string FirstName(const OpDesc::Slots& slots, std::string_view slot) {
  const auto found = slots.find(slot);
  return found == slots.end() ? "" : found->second.front();
}

class TrainingRoles {
 public:
  explicit TrainingRoles(ProgramDesc& program) : program_(program), ops_(program.blocks[0].ops) {
    for (size_t i = 0; i < ops_.size(); ++i) {
      for (const std::string& name : AllNames(ops_[i].outputs)) writers_.try_emplace(name, i);
    }
  }

  void Mark() {
    const size_t seed = FindSeed();
    if (seed == ops_.size()) return;
    program_.pir_loss = Unscaled(FirstName(ops_[seed].inputs, "X"));
    const size_t end = EndOfBackward(seed);
    for (size_t i = seed; i < ops_.size(); ++i) {
      // An output stays when the backward pass is left out.
      const bool is_output =
          ops_[i].type == "fetch" ||
          (i + 1 < ops_.size() && ops_[i + 1].type == "fetch" && ops_[i].type == "assign");
      const auto source = writers_.find(FirstName(ops_[i].inputs, "X"));
      if (is_output && (source == writers_.end() || RoleBits(ops_[source->second]) == 0)) continue;
      ops_[i].attributes["op_role"] = i < end ? kRoleBackward : kRoleOptimize;
    }
    NameGradients(end);
  }

 private:
  // The backward pass starts from ones in the shape of the loss: the last such op that the first
  // gradient op depends on.
  size_t FindSeed() const {
    const auto first = std::ranges::find_if(ops_, IsGradientOp);
    if (first == ops_.end()) return ops_.size();
    std::set<std::string> needed;
    for (const auto& [slot, names] : first->inputs) {
      if (slot.ends_with(kGradSuffix)) needed.insert(names.begin(), names.end());
    }
    for (auto i = first - ops_.begin() - 1; i >= 0; --i) {
      const OpDesc& op = ops_[i];
      if (std::ranges::none_of(AllNames(op.outputs),
                               [&](const std::string& name) { return needed.contains(name); }))
        continue;
      if (op.type == "fill_any_like") return i;
      for (const std::string& name : AllNames(op.inputs)) needed.insert(name);
    }
    return ops_.size();
  }

  // In mixed precision the backward pass starts from the loss times its scale.
  std::string Unscaled(const std::string& loss) const {
    const auto writer = writers_.find(loss);
    if (writer == writers_.end() || ops_[writer->second].type != "elementwise_mul") return loss;
    const OpDesc::Slots& factors = ops_[writer->second].inputs;
    return FirstName(factors, "Y").starts_with("loss_scaling") ? FirstName(factors, "X") : loss;
  }

  // The gradient of some ops is an ordinary op, and `sum` adds up the terms of a gradient.
  size_t EndOfBackward(size_t seed) {
    static const std::set<std::string> linear = {"sum", "cast", "scale", "concat", "assign"};
    size_t end = ops_.size();
    while (!IsGradientOp(ops_[end - 1])) --end;
    const auto is_gradient = [&](const std::string& name) { return gradients_.contains(name); };
    for (size_t i = seed; i < ops_.size(); ++i) {
      const Strings inputs = AllNames(ops_[i].inputs);
      if (i == end && linear.contains(ops_[i].type) && std::ranges::all_of(inputs, is_gradient))
        ++end;
      if (i != seed && std::ranges::none_of(inputs, is_gradient)) continue;
      for (const std::string& name : AllNames(ops_[i].outputs)) gradients_.insert(name);
    }
    return end;
  }

  // Follows an update's gradient back through clipping, unscaling and weight decay.
  void NameGradients(size_t end) {
    std::map<std::string, std::string> names;
    for (const OpDesc& op : ops_) {
      std::string gradient = FirstName(op.inputs, "Grad");
      if (gradient.empty() || !op.inputs.contains("Param")) continue;
      for (size_t before = ops_.size(); writers_.contains(gradient) &&
                                        writers_.at(gradient) >= end &&
                                        writers_.at(gradient) < before;) {
        before = writers_.at(gradient);
        const Strings inputs = AllNames(ops_[before].inputs);
        const auto first = std::ranges::find_if(
            inputs, [&](const std::string& name) { return gradients_.contains(name); });
        gradient = first == inputs.end() ? "" : *first;
      }
      if (gradients_.contains(gradient))
        names.try_emplace(gradient, GradName(FirstName(op.inputs, "Param")));
    }
    const auto rename = [&](std::string& name) {
      if (const auto found = names.find(name); found != names.end()) name = found->second;
    };
    for (BlockDesc& block : program_.blocks) {
      for (VarDesc& variable : block.vars) rename(variable.name);
      for (OpDesc& op : block.ops) {
        for (auto& [slot, listed] : op.inputs) std::ranges::for_each(listed, rename);
        for (auto& [slot, listed] : op.outputs) std::ranges::for_each(listed, rename);
      }
    }
  }

  ProgramDesc& program_;
  std::vector<OpDesc>& ops_;
  // The first op that writes each variable.
  std::map<std::string, size_t> writers_;
  // The variables that depend on the gradient of the loss.
  std::set<std::string> gradients_;
};

}  // namespace

void MarkTrainingRoles(ProgramDesc& program) { TrainingRoles(program).Mark(); }

}  // namespace shakedown
