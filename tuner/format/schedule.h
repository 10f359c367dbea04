#pragma once

#include <vector>
#include "graph/program.h"

namespace shakedown {

// One run of a section of a program, which is its ops of one role.
struct Turn {
  Role section = Role::kForward;
  int64_t micro_batch = 0;

  bool operator==(const Turn&) const = default;
};

using Schedule = std::vector<Turn>;

}  // namespace shakedown
