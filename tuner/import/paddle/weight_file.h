// Reads and writes Paddle's weight files, which are tensor records back to back, with no names.
// Parsing copies no tensor, so the file's bytes must outlive the records.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/host_tensor.h"

namespace shakedown {

// A tensor inside a Paddle weight file. `data` points into the file's bytes and may be unaligned.
struct WeightRecord {
  TensorType type;
  std::span<const std::byte> data;
  // It had to be converted, so `data` is not in the file and its pages must not be released.
  bool is_copy = false;
};

// Reads the records of a file: one in a file per variable, several in a `.pdiparams`.
std::vector<WeightRecord> ParseWeights(std::string_view bytes);

// One record. A combined file is such records back to back, in the order of the variables' names.
std::string SerializeWeight(const HostTensor& tensor);

}  // namespace shakedown
