// Imports a Paddle ProgramDesc into Shakedown's IR, and finds its feeds and its loss. Import
// returns a verified program in SSA form, which points into the registry. It throws
// UnimplementedError if UnsupportedOps lists any op.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/op_def.h"
#include "graph/program.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {

// The op types that cannot be imported, sorted, each once. Only reachable blocks count.
Strings UnsupportedOps(const ProgramDesc& desc, const OpRegistry& registry);

// The op types that import writes as other ops, beside those of import_rules.h. They are sorted.
Strings LoweredOps();

// The variables, not persistable, that are read before they are written, in that order.
// The program's own feed and reader ops do not count as writing them.
std::vector<VarDesc> FindFeeds(const ProgramDesc& desc, const OpRegistry& registry);

// The variable written by the op that Paddle marked as the loss, or "".
std::string FindLoss(const ProgramDesc& desc);

struct ImportOptions {
  // Shapes for feeds whose declared ones are dynamic or differ. Other names are ignored.
  std::map<std::string, Shape> feed_shapes;
  // Variables to make outputs, after the targets of the program's fetch ops.
  Strings outputs;
  // The members of each group, by group id.
  std::map<int64_t, int64_t> group_sizes;
  // The program that runs first, which may fuse variables for this one.
  const ProgramDesc* startup = nullptr;
  // A backward pass may be added to it later.
  bool may_train = false;
  // As in ImportRequest.
  std::function<std::optional<std::pair<double, double>>(const std::string& feed)> extremes_of_feed;
};

// Converts to SSA: each write becomes a new value, and persistable variables become state. A
// gradient op with no definition of its own becomes the ops of its forward op's gradient rule, and
// the ops in import_rules.h and lowerings/ become those that we have.
Program Import(const ProgramDesc& desc, const OpRegistry& registry,
               const ImportOptions& options = {});

}  // namespace shakedown
