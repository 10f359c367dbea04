#include "tuner/trial/perturbations.h"

#include <bit>
#include <limits>

#include "runtime/parallel.h"
#include "tuner/format/loss_scaling.h"
#include "tuner/parallel/strategy.h"
#include "tuner/trial/rank_place.h"

namespace shakedown {
namespace {

// A rounding error's variance is a twelfth of the squared spacing of the numbers.
constexpr float kPerturbedShare = 1.0F / 12;

// The last bit of a type's significand, in the fp32 number of the same value.
uint32_t LastBit(DType precision) {
  if (precision == DType::kBFloat16) return 1U << 16;
  return precision == DType::kFloat16 ? 1U << 13 : 1;
}

}  // namespace

void PerturbWeights(const Program& program, const TrialContext& context,
                    const RunSettings& settings, Executor& executor) {
  const DType precision =
      context.strategy.empty() ? DType::kFloat32 : ParseStrategy(context.strategy).precision;
  // TF32 has the significand of fp16.
  const uint32_t bit =
      LastBit(settings.tf32 && precision == DType::kFloat32 ? DType::kFloat16 : precision);
  const RankPlace place(context);
  constexpr RandomKey kKey = MakeRandomKey(1, 0, kDigestStep);
  for (const State& state : program.state) {
    if (!state.is_parameter || program.type(state.last()).dtype != DType::kFloat32) continue;
    HostTensor tensor = executor.ReadState(state.name);
    const std::span<float> weights = tensor.As<float>();
    const ShardIndex index = place.IndexOf(state.name, std::ssize(weights));
    ParallelFor(std::ssize(weights), kParallelGrain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        // In fp32 all of them move, since the next sum would round most single changes away.
        if (weights[i] == 0 ||
            (bit > 1 && UnitDraw(kKey, index.RunAt(i).global) >= kPerturbedShare))
          continue;
        weights[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(weights[i]) ^ bit);
      }
    });
    executor.WriteState(state.name, tensor.type, tensor.bytes);
  }
}

void SkipUpdates(int64_t step, const RunSettings& settings, Executor& executor) {
  if (settings.skip_updates == 0 || step > settings.skip_updates) return;
  const float scale = step < settings.skip_updates
                          ? std::numeric_limits<float>::infinity()
                          : static_cast<float>(settings.loss_scale_after_skips);
  Within("--skip_updates needs a trial in fp16", [&] {
    executor.WriteState(kLossScale, {DType::kFloat32, {1}}, std::as_bytes(std::span(&scale, 1)));
  });
}

}  // namespace shakedown
