#include "tuner/trial/fused_step.h"

#include "ops/fusion/canonicalize.h"
#include "ops/reader/read.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {

FusedProgram::FusedProgram(Program main, const OpRegistry& registry, const RunSettings& settings)
    : program_(std::move(main)),
      registry_(registry),
      fuses_(!settings.no_fusion && !settings.check_numerics) {
  for (const auto& [variable, file] : settings.fetches) options_.kept.push_back(variable);
  if (fuses_) CanonicalizeAttention(program_, registry, options_);
  for (Op& op : program_.ops) {
    if (!op.Is(Trait::kAttention)) continue;
    if (settings.deterministic) op.attributes["deterministic"] = true;
    if (settings.attention_dropout == "portable") op.attributes["portable_dropout"] = true;
    if (settings.attention_dropout == "off") op.attributes["dropout_prob"] = 0.0;
  }
  if (!fuses_) return;
  UseChannelsLast(program_, registry, options_);
  PackProjections(program_, registry, options_);
  half_weights_ = KeepHalfWeights(program_, options_);
  FuseLossHeads(program_, registry, options_);
  GroupCopies(program_, registry);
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
