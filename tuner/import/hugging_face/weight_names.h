// Says where a built-in model's parameters lie in a checkpoint of transformers. A plain name has no
// prefix of a model with a head, and is spelled as transformers spells it for Llama today.

#pragma once

#include "tuner/format/model_spec.h"
#include "tuner/import/hugging_face/safetensors.h"

namespace shakedown {

struct Origin {
  // A plain name.
  std::string name;
  // nn.Linear keeps its weight as [outputs, inputs].
  bool transposed = false;
  // The stored table may have more rows than are used.
  bool first_rows = false;
  // Where several parameters share a stored tensor: all their columns, and this one's first.
  int64_t all_columns = 0;
  int64_t first_column = 0;

  Shape StoredShape(Shape own) const;
  // For a parameter that stacks the weights of experts, each of which is stored alone.
  Origin OfExpert(int64_t expert) const;
};

// `spec` has its configuration applied.
Origin OriginOf(const ModelSpec& spec, const std::string& name, const Shape& shape);

StoredTensors ByPlainName(const StoredTensors& stored);
// The name that transformers saves, for this model type.
std::string PublishedName(const std::string& type, std::string plain);

}  // namespace shakedown
