#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shakedown {

// How to divide the training of a model.
struct Strategy {
  // Data-parallel replicas.
  int64_t dp = 1;

  int ranks() const { return static_cast<int>(dp); }
};

// Reads "key=value,...". The keys of strategies that are not built yet are accepted at their
// defaults, and are otherwise an UnimplementedError.
Strategy ParseStrategy(std::string_view text);
std::string ToString(const Strategy& strategy);

}  // namespace shakedown
