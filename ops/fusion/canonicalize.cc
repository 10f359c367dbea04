#include "ops/fusion/canonicalize.h"

#include <algorithm>
#include <functional>

#include "graph/passes/subprogram.h"
#include "ops/fusion/matching.h"

namespace shakedown {
namespace {

// Runs each pass only on a program that has an op which its form needs, since most have none.
class Canonicalizer {
 public:
  Canonicalizer(Program& program, const OpRegistry& registry,
                std::function<std::vector<bool>()> kept)
      : program_(program), registry_(registry), kept_(std::move(kept)) {}

  void Attention() {
    const size_t values = program_.values.size();
    const auto joins_halves = [&](const Op& op) {
      return IsOneOf(&op, {"concat"}) && op.inputs[0].size() == 2 &&
             program_.type(op.outputs[0][0]).rank() == 4;
    };
    if (std::ranges::any_of(program_.ops, joins_halves)) Run(FindRotaryEmbeddings);
    if (HasOp(program_, {"softmax"})) Run(FindAttention);
    if (program_.values.size() > values) Run(CancelTransposes);
  }

  void GroupedHeads() {
    if (!HasOp(program_, {"scaled_dot_product_attention"})) return;
    Run(FindGroupedHeads);
    Run(CancelTransposes);
  }

  void NormsAndGates() {
    if (HasOp(program_, {"reduce_mean"})) Run(FindRmsNorms);
    if (HasOp(program_, {"elementwise_mul"})) Run(FindGatedActivations);
  }

 private:
  void Run(void (*pass)(Editor&)) {
    Editor editor(program_, registry_, kept_());
    pass(editor);
    editor.Finish();
  }

  Program& program_;
  const OpRegistry& registry_;
  std::function<std::vector<bool>()> kept_;
};

// A fused op would let the gradient through a value that is detached.
std::vector<bool> OutputsAndDetached(const Program& forward) {
  Values trainable;
  for (const State& state : forward.state) {
    if (forward.IsTrainable(state)) trainable.push_back(state.in);
  }
  const std::vector<bool> trained = Downstream(forward, trainable);
  std::vector<bool> kept = LiveOut(forward);
  for (size_t id = 0; id < kept.size(); ++id) {
    const Value& value = forward.values[id];
    if (trained[id] && value.stop_gradient && IsFloat(value.type.dtype)) kept[id] = true;
  }
  return kept;
}

}  // namespace

void Canonicalize(Program& forward, const OpRegistry& registry) {
  Canonicalizer passes(forward, registry, [&] { return OutputsAndDetached(forward); });
  passes.Attention();
  passes.GroupedHeads();
  passes.NormsAndGates();
}

void CanonicalizeAttention(Program& program, const OpRegistry& registry,
                           const FusionOptions& options) {
  Canonicalizer(program, registry, [&] { return KeptValues(program, options); }).Attention();
}

}  // namespace shakedown
