// Gives random access to the rows of one field, whether they are synthetic or come from .npy or
// token files. The same rows always read the same, so each rank can read its own shard alone.

#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "base/files.h"
#include "dataloader/dataset_spec.h"

namespace shakedown {

// The rows of one field.
struct Source {
  // Empty where there is no end.
  std::optional<int64_t> rows;
  // Writes `count` rows, from row `first`, in the field's data type.
  std::function<void(int64_t first, int64_t count, std::byte* out)> read;
};

// `paths` are where the field's Files() are. Checks that they fit the field's type.
Source OpenSource(const FieldSpec& field, const std::vector<fs::path>& paths, uint64_t seed);

}  // namespace shakedown
