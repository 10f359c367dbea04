// Lists the lowerings of Paddle's ops, by their names in a ProgramDesc.

#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tuner/import/paddle/lowerings/paddle_call.h"

namespace shakedown {

struct PaddleLowering {
  std::function<void(PaddleCall&)> lower;
  // For an op of which only some forms are lowered. Empty takes them all.
  std::function<bool(const PaddleCall&)> applies;
  // It gives its results their lengths itself. Otherwise they follow from the ops that it adds.
  bool sets_lengths = false;
};

class PaddleLowerings {
 public:
  static const PaddleLowerings& All();

  // `names` are separated by spaces. Of an op's lowerings, the first that applies is used.
  void Add(std::string_view names, const PaddleLowering& lowering);
  // For an op with one result.
  void Add(std::string_view names, const std::function<Expr(PaddleCall&)>& lower,
           const std::string& output = "Out") {
    Add(names, PaddleLowering{Giving(lower, output)});
  }
  static std::function<void(PaddleCall&)> Giving(const std::function<Expr(PaddleCall&)>& lower,
                                                 const std::string& output = "Out");

  // Null if none applies.
  const PaddleLowering* Find(const PaddleCall& call) const;
  bool Has(std::string_view op) const { return by_op_.contains(op); }
  Strings Names() const;

 private:
  std::map<std::string, std::vector<PaddleLowering>, std::less<>> by_op_;
};

void AddBoundedLowerings(PaddleLowerings& ops);
void AddArithmeticLowerings(PaddleLowerings& ops);
void AddRearrangementLowerings(PaddleLowerings& ops);
void AddIndexingLowerings(PaddleLowerings& ops);
void AddConvolutionLowerings(PaddleLowerings& ops);
void AddResamplingLowerings(PaddleLowerings& ops);
void AddNormLowerings(PaddleLowerings& ops);
void AddLossLowerings(PaddleLowerings& ops);
void AddRecurrentLowerings(PaddleLowerings& ops);
void AddOptimizerLowerings(PaddleLowerings& ops);
void AddQuantizationLowerings(PaddleLowerings& ops);
void AddBoxLowerings(PaddleLowerings& ops);
void AddSuppressionLowerings(PaddleLowerings& ops);
void AddRegionLowerings(PaddleLowerings& ops);

// The activation that a fused op names in an attribute. An empty name is none.
Expr FusedActivation(const PaddleCall& c, const std::string& name, const Expr& x);

}  // namespace shakedown
