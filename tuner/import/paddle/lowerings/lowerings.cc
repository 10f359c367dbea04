#include "tuner/import/paddle/lowerings/lowerings.h"

#include "base/strings.h"

namespace shakedown {

const PaddleLowerings& PaddleLowerings::All() {
  static const PaddleLowerings all = [] {
    PaddleLowerings ops;
    for (const auto add :
         {AddBoundedLowerings, AddArithmeticLowerings, AddRearrangementLowerings,
          AddIndexingLowerings, AddConvolutionLowerings, AddResamplingLowerings, AddNormLowerings,
          AddLossLowerings, AddRecurrentLowerings, AddOptimizerLowerings, AddQuantizationLowerings,
          AddBoxLowerings, AddSuppressionLowerings, AddRegionLowerings})
      add(ops);
    return ops;
  }();
  return all;
}

void PaddleLowerings::Add(std::string_view names, const PaddleLowering& lowering) {
  for (const std::string& name : Split(names, ' ')) by_op_[name].push_back(lowering);
}

std::function<void(PaddleCall&)> PaddleLowerings::Giving(
    const std::function<Expr(PaddleCall&)>& lower, const std::string& output) {
  return [=](PaddleCall& c) { c.Set(output, lower(c)); };
}

const PaddleLowering* PaddleLowerings::Find(const PaddleCall& call) const {
  const auto found = by_op_.find(call.op());
  if (found == by_op_.end()) return nullptr;
  for (const PaddleLowering& lowering : found->second) {
    if (!lowering.applies || lowering.applies(call)) return &lowering;
  }
  return nullptr;
}

Strings PaddleLowerings::Names() const {
  Strings names;
  for (const auto& [name, lowerings] : by_op_) names.push_back(name);
  return names;
}

}  // namespace shakedown
