// Reads and writes files in the safetensors format. Reading maps the files and copies no tensor.
// Call CheckedFloatType before using a stored tensor's bytes, since that is what checks them
// against its type and shape.

#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/files.h"
#include "graph/host_tensor.h"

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

// A tensor that is made when asked for, so that only one need be in memory.
struct PendingTensor {
  Shape shape;
  std::function<HostTensor()> make;
  DType dtype = DType::kFloat32;
};
using PendingTensors = std::map<std::string, PendingTensor>;

// Not atomically: write it elsewhere, and rename it.
void WriteSafetensors(const fs::path& path, const PendingTensors& tensors);

}  // namespace shakedown
