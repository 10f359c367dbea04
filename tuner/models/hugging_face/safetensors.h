#pragma once

#include <map>
#include <memory>

#include "graph/files.h"
#include "graph/tensor_type.h"

namespace shakedown {

// A tensor in a mapped safetensors file, which it keeps open.
struct StoredTensor {
  std::shared_ptr<const Mapping> file;
  // As the format spells it, such as "BF16".
  std::string dtype;
  Shape shape;
  // Possibly unaligned.
  std::string_view bytes;

  // Refuses all but F32, F16 and BF16, and bytes that do not fit the shape.
  DType CheckedFloatType() const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads the header of a .safetensors file, or those of all the shards that an .index.json lists.
StoredTensors OpenSafetensors(const fs::path& path);

}  // namespace shakedown
