#pragma once

#include <map>
#include <string>

namespace shakedown {

// How the ranks of one mesh axis hold a value.
struct Placement {
  enum class Kind {
    kReplicated,
    kSplit,    // each has an equal run of `dimension`
    kPartial,  // each has a term of a sum
  };

  Kind kind = Kind::kReplicated;
  int dimension = 0;

  bool operator==(const Placement&) const = default;
};

// By variable name. A variable that is not listed is replicated.
using Placements = std::map<std::string, Placement, std::less<>>;

}  // namespace shakedown
