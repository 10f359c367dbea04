#pragma once

#include <vector>
#include "graph/program.h"

namespace shakedown {

// One run of a section of a program, which is its ops of one role.
struct Action {
  Role section = Role::kForward;
  int64_t micro_batch = 0;

  bool operator==(const Action&) const = default;
};

using Schedule = std::vector<Action>;

}  // namespace shakedown
