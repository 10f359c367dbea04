#include "tuner/search/space_request.h"

#include "tuner/search/framework_exports.h"

namespace shakedown {

std::vector<Candidate> SpaceRequest::Candidates(int ranks, const ModelOutline& model,
                                                const Hardware& hardware) {
  const bool gpu = hardware.device == "cuda";
  space.ranks = ranks;
  space.TakeSizesOf(model);
  // No half-precision strategy can be exported to Paddle.
  space.precision =
      precision.value_or(gpu && target != "paddle" ? DType::kBFloat16 : DType::kFloat32);
  space.offloads = gpu;
  space.reduces_in_bf16 = target == "accelerate";
  space.devices_per_node = hardware.devices_per_node;
  std::vector<Candidate> candidates;
  for (const Strategy& strategy : space.List()) {
    const std::string why = target.empty() ? "" : WhyNotIn(target, strategy, model);
    candidates.push_back(
        {strategy, why.empty() ? Candidate::Status::kOk : Candidate::Status::kInvalid, why});
  }
  if (candidates.empty())
    throw UsageError(fmt::format("--space leaves no strategy for {} device(s)", ranks));
  return candidates;
}

}  // namespace shakedown
