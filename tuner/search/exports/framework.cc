#include "tuner/search/exports/framework.h"

#include <algorithm>

#include "base/strings.h"

namespace shakedown {

ExportedBatch::ExportedBatch(const Strategy& strategy, const ModelOutline& model) {
  const int64_t share = std::max<int64_t>(model.batch_size / strategy.dp, 1);
  micro_batch = strategy.micro_batch > 0 ? strategy.micro_batch : share;
  count = std::max<int64_t>(share / micro_batch, 1);
}

int64_t ZeroShards(const Strategy& strategy) {
  return strategy.zero > 0 ? strategy.zero_group() * strategy.cp : 1;
}

std::string WhyNotDivided(const char* degree_name, int64_t degree, const char* what, int64_t size) {
  if (size % degree == 0) return "";
  return fmt::format("needs {} {} to divide the {} of {}", degree_name, degree, what, size);
}

std::string WhyNotInWholeLayers(const Strategy& strategy, const ModelOutline& model) {
  if (strategy.pp == 1) return "";
  // The first stage may hold only the embedding, and the last only the loss.
  const Ints& layers = model.LayersPerStage(strategy.pp * strategy.vpp);
  if (!layers.empty() && std::find(layers.begin() + 1, layers.end() - 1, 0) == layers.end() - 1)
    return "";
  return fmt::format("keeps layers whole, and {} are too few for pp {}{}", model.layers,
                     strategy.pp, strategy.vpp > 1 ? fmt::format(" x vpp {}", strategy.vpp) : "");
}

std::string WhyNotByLayers(const Strategy& strategy) {
  if (strategy.recompute.kind == Recomputation::Kind::kAuto)
    return "recomputes the same in every layer, and recompute=auto chooses block by block";
  // Our last segment is not recomputed, and its others are balanced by cost.
  if (strategy.recompute.kind == Recomputation::Kind::kSegments &&
      strategy.recompute != Strategy::kFullRecomputation)
    return "recomputes by layers, so of the numbers of segments only recompute=full carries over";
  return "";
}

std::string WhyNotByTensorPlan(const Strategy& strategy, const ModelOutline& model) {
  if (strategy.tp == 1) return "";
  if (!model.is_llama_like) return "has a tensor-parallel plan only for decoders like Llama";
  if (model.experts > 0) return "does not shard a mixture of experts over tp as Shakedown does";
  const std::string why =
      WhyNotDivided("tp", strategy.tp, "key/value head count", model.key_value_heads);
  return why.empty() ? WhyNotDivided("tp", strategy.tp, "feed-forward width", model.inner_width)
                     : why;
}

}  // namespace shakedown
