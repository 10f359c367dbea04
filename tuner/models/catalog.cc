#include "tuner/models/catalog.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "tuner/import/hugging_face/config.h"

namespace shakedown {
namespace {

// In the order of kBuiltInModels.
constexpr std::array kBuilders = {BuildMlp,  BuildFfn,    BuildGpt2,
                                  BuildBert, BuildAlbert, BuildDecoder};
static_assert(kBuilders.size() == kBuiltInModels.size());

}  // namespace

ForwardPass BuildForwardPass(ModelBuilder& model, const ModelSpec& given) {
  constexpr int64_t kMaxLayers = 10'000;
  const ModelSpec spec = WithConfig(given);
  const auto* entry =
      std::ranges::find(kBuiltInModels, IsDecoderType(spec.name) ? "llama" : spec.name);
  Require(entry != kBuiltInModels.end(), "there is no built-in model '{}'; there are {}", spec.name,
          Join(BuiltInModels()));
  Require(spec.layers.value_or(1) <= kMaxLayers, "--layers is past the limit of {}", kMaxLayers);
  Require(!spec.document_separator || spec.name == "gpt2" || IsDecoderType(spec.name),
          "--document_separator is for causal language models, not {}", spec.name);
  Require(!spec.architecture.masked_lm || spec.name == "bert", "--head is for bert, not {}",
          spec.name);
  const Architecture& rates = spec.architecture;
  const double dropout =
      spec.dropout.value_or(std::max({rates.embedding_dropout, rates.attention_dropout,
                                      rates.residual_dropout, rates.classifier_dropout}));
  Require(dropout >= 0 && dropout < 1, "--dropout must be in [0, 1), not {}", dropout);

  ForwardPass forward = kBuilders.at(entry - kBuiltInModels.begin())(model, spec);
  if (dropout > 0) forward.description += fmt::format(", dropout {}", dropout);
  return forward;
}

}  // namespace shakedown
