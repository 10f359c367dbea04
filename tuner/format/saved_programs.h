// The interface between a trial and the format that its programs are stored in. Each format has one
// implementation under tuner/import/, and OpenPrograms there chooses it. Code outside tuner/import/
// sees only the IR.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>
#include "graph/serialization.h"

namespace shakedown {

struct ImportRequest {
  // The shapes that this rank reads, by feed. They replace the declared ones where the format has
  // dynamic shapes, and always under `forward_only`.
  std::map<std::string, Shape> feed_shapes;
  // Empty, or the variable that must be the main program's last output.
  std::string loss;
  // The number of members of each process group, by its id.
  std::map<int64_t, int64_t> group_sizes;
  // Leaves out the backward pass and the update, whose attributes may depend on the batch size.
  bool forward_only = false;
  // The least and the most of a feed's saved values, if it has any. They bound a size that the
  // program computes from it.
  std::function<std::optional<std::pair<double, double>>(const std::string& feed)> extremes_of_feed;
};

struct ProgramPair {
  // Empty if none was saved.
  Program startup;
  Program main;
};

class SavedPrograms {
 public:
  virtual ~SavedPrograms() = default;

  // The op types of both programs that cannot be imported, sorted, each once.
  virtual Strings UnsupportedOps(const OpRegistry& registry) const = 0;
  // The persistable variables of the main program. They are known even if it cannot be imported.
  virtual std::vector<DeclaredVariable> Variables() const = 0;
  // The ops of the startup program and of the main one, a line each, to show what cannot be
  // imported.
  virtual std::pair<std::string, std::string> Listings() const = 0;
  // Both programs as verified IR, with their parameters and gradients marked. No op may be
  // unsupported.
  virtual ProgramPair Import(const OpRegistry& registry, const ImportRequest& request) const = 0;
  // `forward` has the forward ops of the main program. This marks in it what the saved backward
  // pass and optimizer treat as frozen, where the format has no field that says so.
  virtual void MarkFrozen(Program& forward) const = 0;
};

}  // namespace shakedown
