#include "ops/common/listed_types.h"

namespace shakedown {

Attributes ListedTypeAttributes(const std::vector<TensorType>& types) {
  Ints dims;
  Ints ranks;
  Ints dtypes;
  for (const TensorType& type : types) {
    dims.insert(dims.end(), type.shape.begin(), type.shape.end());
    ranks.push_back(type.rank());
    dtypes.push_back(Code(type.dtype));
  }
  return {{"shape_concat", dims}, {"ranks", ranks}, {"dtypes", dtypes}};
}

std::vector<TensorType> ListedTypes(const AttributeView& op) {
  const Ints& ranks = op.IntList("ranks");
  Require(ranks.size() == op.IntList("dtypes").size(), "ranks and dtypes must be equally long");
  std::span<const int64_t> dims = op.IntList("shape_concat");
  std::vector<TensorType> types;
  for (size_t i = 0; i < ranks.size(); ++i) {
    Require(ranks[i] >= 0 && ranks[i] <= std::ssize(dims), "ranks do not fit shape_concat");
    types.push_back(
        {DTypeOfCode(op.IntList("dtypes")[i]), {dims.begin(), dims.begin() + ranks[i]}});
    dims = dims.subspan(ranks[i]);
  }
  return types;
}

}  // namespace shakedown
