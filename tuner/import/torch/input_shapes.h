// Chooses the sizes of the dynamic dimensions of an archive's inputs.

#pragma once

#include "tuner/import/torch/archive.h"

namespace shakedown {

// For the dimensions that were exported as dynamic. The others of those keep the example's sizes.
struct ArchiveSizes {
  std::optional<int64_t> batch_size;
  // The second dimension of the inputs.
  std::optional<int64_t> seq_len;
  std::map<std::string, Shape> shapes;
};

// By the name of each input that the user gives.
std::map<std::string, Shape> InputShapes(const TorchArchive& archive, const ArchiveSizes& sizes);

}  // namespace shakedown
