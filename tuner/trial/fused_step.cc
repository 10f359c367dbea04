#include "tuner/trial/fused_step.h"

#include "ops/reader/read.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {

FusedProgram::FusedProgram(Program main, const OpRegistry& registry, const RunSettings& settings)
    : program_(std::move(main)),
      registry_(registry),
      fuses_(!settings.no_fusion && !settings.check_numerics) {
  for (Op& op : program_.ops) {
    if (settings.deterministic && op.Is(Trait::kAttention)) op.attributes["deterministic"] = true;
  }
  if (!fuses_) return;
  for (const auto& [variable, file] : settings.fetches) options_.kept.push_back(variable);
  half_weights_ = KeepHalfWeights(program_, options_);
  FuseLossHeads(program_, registry, options_);
}

Program FusedProgram::Step(const Schedule& schedule) const {
  Program step = Unroll(program_, registry_, schedule);
  if (fuses_) {
    FuseMatmuls(step, registry_, options_);
    FuseLoops(step, options_);
  }
  return WithReader(std::move(step), registry_);
}

}  // namespace shakedown
