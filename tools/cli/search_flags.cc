#include "tools/cli/search_flags.h"

#include "tools/cli/model_flags.h"
#include "tuner/search/framework_exports.h"

namespace shakedown {

void SpaceRequest::AddFlags(Flags& flags) {
  flags.Section("Which strategies");
  flags.Add("space", "KEY=A:B,...",
            "Take only these values of these strategy keys, such as pp=1,zero=0:1",
            [this](const std::string& text) { space.Restrict(text); });
  flags.Add("precision", "fp32|bf16|fp16",
            "Of every candidate (default in a search: bf16 on a GPU, fp32 on the CPU or for "
            "--target paddle)",
            [this](const std::string& text) { precision = PrecisionNamed(text); });
  flags.Add("target", "NAME", "Keep to what an export to deepspeed, megatron or paddle reproduces",
            [this](const std::string& text) {
              target = OneOf(text, {"deepspeed", "megatron", "paddle"});
            });
}

std::vector<Candidate> SpaceRequest::Candidates(int ranks, const ModelOutline& model,
                                                const Hardware& hardware) {
  const bool gpu = hardware.device == "cuda";
  space.ranks = ranks;
  space.batch_size = model.batch_size;
  // No half-precision strategy can be exported to Paddle.
  space.precision =
      precision.value_or(gpu && target != "paddle" ? DType::kBFloat16 : DType::kFloat32);
  space.offloads = gpu;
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
