// Recognises a causal mask from the ops that compute it, without computing it.

#pragma once

#include <map>
#include <optional>

#include "graph/passes/editor.h"

namespace shakedown {

// A tensor whose matrices hold one number on and below the diagonal, and one above it.
struct Triangle {
  double seen = 0;
  double hidden = 0;

  bool is_uniform() const { return seen == hidden; }
};

class TriangleFinder {
 public:
  explicit TriangleFinder(const Editor& editor) : editor_(editor) {}

  // Empty unless the value is such a tensor whatever the program's inputs are, also after it is
  // broadcast to `shape`.
  std::optional<Triangle> Of(ValueId value, const Shape& shape, int depth = 0);

 private:
  std::optional<Triangle> OfResult(const OpView& op, int depth);
  std::optional<Triangle> OfElementwise(const OpView& op, int depth);

  const Editor& editor_;
  std::map<ValueId, std::optional<Triangle>> known_;
};

}  // namespace shakedown
