#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "dataloader/dataset_spec.h"
#include "graph/files.h"

namespace shakedown {

// The rows of one field.
struct Source {
  // Empty where there is no end.
  std::optional<int64_t> rows;
  // Writes `count` rows, from row `first`, in the field's data type.
  std::function<void(int64_t first, int64_t count, std::byte* out)> read;
};

// Checks that `file`, which a synthetic field does not use, fits the field's type.
Source OpenSource(const FieldSpec& field, const fs::path& file, uint64_t seed);

}  // namespace shakedown
