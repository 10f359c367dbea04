#include <algorithm>
#include <unordered_set>

#include "graph/passes/use_def.h"
#include "ops/fusion/fusion.h"

namespace shakedown {

// Gradients are kept whether or not they are digested, so a checked run is the run that is timed.
std::vector<bool> KeptValues(const Program& program, const FusionOptions& options) {
  std::unordered_set<std::string_view> parameters;
  for (const State& state : program.state) {
    if (state.is_parameter) parameters.insert(state.name);
  }
  std::vector<bool> kept = LiveOut(program);
  for (ValueId id = 0; id < std::ssize(kept); ++id) {
    const Value& value = program.values[id];
    const std::string& name = value.copy_of == kNoValue ? value.name : program.name(value.copy_of);
    if (std::ranges::count(options.kept, name) > 0 ||
        (!value.gradient_of.empty() && parameters.contains(value.gradient_of)))
      kept[id] = true;
  }
  return kept;
}

}  // namespace shakedown
