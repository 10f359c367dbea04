#pragma once

#include <vector>

#include "graph/program.h"

namespace shakedown {

// A forward program as a chain of blocks, cut where little is alive between two layers. In a
// transformer they are each attention and each feed-forward layer.
struct Blocks {
  // Each block's first op.
  std::vector<int> starts;
  // Roughly its time.
  std::vector<double> costs;

  // It also cuts where more is alive, if there would otherwise be fewer than `wanted`.
  static Blocks Of(const Program& forward, int64_t wanted);

  int size() const { return static_cast<int>(starts.size()); }
  // The first blocks of `count` runs that divide [begin, end), with the dearest as cheap as it can
  // be.
  std::vector<int> Balance(int begin, int end, int64_t count) const;
};

// Marks the values that are computed from both a parameter and a feed.
std::vector<bool> Activations(const Program& program);

// For each of these ops, which are in order, the activations made before it and used by or after
// it.
std::vector<Values> AliveBefore(const Program& forward, const std::vector<int>& ops);

}  // namespace shakedown
