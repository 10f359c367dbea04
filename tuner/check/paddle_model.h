#pragma once

#include <map>
#include <optional>

#include "graph/attribute.h"
#include "graph/tensor_type.h"
#include "tuner/check/check_target.h"

namespace shakedown {

// Whether a file has one of the names under which Paddle saves a main program.
bool IsPaddleProgram(const fs::path& file);

// For the dynamic dimensions of inputs that have no data file.
struct InputSizes {
  std::optional<int64_t> batch_size;
  std::map<std::string, Shape> shapes;
};

struct PackedModel {
  // The answer that its first output must give. Empty if none is saved beside it.
  fs::path expected;
  Strings notes;
  // Those of the InputSizes that it took, as "--batch_size" and "--shape NAME".
  Strings used_flags;
};

// Writes in `folder` a trial that links to the program's startup, weights and data, which it finds
// beside the program. docs/ci.md lists their names.
PackedModel PackPaddleModel(const CheckTarget& target, const InputSizes& sizes,
                            const fs::path& folder);

}  // namespace shakedown
