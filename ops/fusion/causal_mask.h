// Recognises a causal mask from the ops that compute it, without computing it.

#pragma once

#include <map>
#include <optional>

#include "graph/passes/editor.h"

namespace shakedown {

// A tensor whose matrices hold one number on and below the diagonal, and one above it.
struct TriangularMask {
  double seen = 0;
  double hidden = 0;

  bool is_uniform() const { return seen == hidden; }
};

class TriangleFinder {
 public:
  explicit TriangleFinder(const Editor& editor) : editor_(editor) {}

  // Empty unless the value is such a tensor whatever the program's inputs are, also after it is
  // broadcast to `shape`.
  std::optional<TriangularMask> Of(ValueId value, const Shape& shape, int depth = 0);

 private:
  std::optional<TriangularMask> OfResult(const OpView& op, int depth);
  std::optional<TriangularMask> OfElementwise(const OpView& op, int depth);

  const Editor& editor_;
  std::map<ValueId, std::optional<TriangularMask>> known_;
};

}  // namespace shakedown
