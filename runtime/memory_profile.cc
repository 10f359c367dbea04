#include "runtime/memory_profile.h"

#include <algorithm>
#include <numeric>

namespace shakedown {
namespace {

constexpr int64_t kMostProfilePoints = 400;

// By value. A gradient is what the optimizer reads, and whatever is summed, cast or sent to give
// that.
std::vector<MemoryProfile::Kind> KindsOfValues(const PlannedProgram& planned) {
  const Program& program = planned.program;
  std::vector kinds(program.values.size(), MemoryProfile::kActivations);
  for (const State& state : program.state) {
    if (state.in != kNoValue) kinds[state.in] = MemoryProfile::kWeightCopies;
  }
  for (const Op& op : program.ops) {
    const Values inputs = DataInputs(op);
    const bool copies = !inputs.empty() && std::ranges::all_of(inputs, [&](ValueId input) {
      return kinds[input] == MemoryProfile::kWeightCopies;
    });
    for (const ValueId output : Flatten(op.outputs)) {
      if (copies || op.role == Role::kOptimize)
        kinds[output] = copies ? MemoryProfile::kWeightCopies : MemoryProfile::kGradients;
    }
  }
  const std::vector<int64_t>& offsets = planned.memory.offsets;
  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    const bool passes_on = !op->Is(Trait::kContraction) &&
                           (op->def->view || op->Is(Trait::kCollective) || op->Is(Trait::kCast));
    const Values outputs = Flatten(op->outputs);
    for (const ValueId input : DataInputs(*op)) {
      const bool becomes_gradient = std::ranges::any_of(outputs, [&](ValueId output) {
        return kinds[output] == MemoryProfile::kGradients &&
               (passes_on || offsets[output] == offsets[input]);
      });
      if (kinds[input] == MemoryProfile::kActivations &&
          (op->role == Role::kOptimize || becomes_gradient))
        kinds[input] = MemoryProfile::kGradients;
    }
  }
  return kinds;
}

int64_t SumOfKinds(const MemoryProfile::Bytes& bytes) {
  return std::reduce(bytes.begin(), bytes.end());
}

}  // namespace

MemoryProfile ProfileMemory(const PlannedProgram& planned) {
  const Program& program = planned.program;
  const std::vector<MemoryProfile::Kind> kinds = KindsOfValues(planned);
  std::vector<size_t> last_use(program.values.size());
  for (size_t index = program.ops.size(); index-- > 0;) {
    const Op& op = program.ops[index];
    size_t until = index;
    for (const ValueId output : op.def->view ? Flatten(op.outputs) : Values())
      until = std::max(until, last_use[output]);
    for (const ValueId input : DataInputs(op)) last_use[input] = std::max(last_use[input], until);
  }
  std::vector<int64_t> places_of_state;
  for (const State& state : program.state)
    places_of_state.push_back(planned.memory.offsets[state.last()]);
  std::ranges::sort(places_of_state);

  std::vector<MemoryProfile::Bytes> freed(program.ops.size() + 1);
  MemoryProfile::Bytes alive{};
  const auto add = [&](ValueId value, size_t index) {
    const int64_t offset = planned.memory.offsets[value];
    if (offset == kNoOffset || offset >= kHostOffset ||
        std::ranges::binary_search(places_of_state, offset))
      return;
    alive[kinds[value]] += program.type(value).bytes();
    freed[std::max(last_use[value], index)][kinds[value]] += program.type(value).bytes();
  };
  for (const ValueId feed : program.feeds) add(feed, 0);
  const auto run = static_cast<size_t>(CeilDiv(std::ssize(program.ops), kMostProfilePoints));
  MemoryProfile profile;
  for (size_t index = 0; index < program.ops.size(); ++index) {
    const Op& op = program.ops[index];
    for (const ValueId output : op.def->view ? Values() : Flatten(op.outputs)) add(output, index);
    for (size_t kind = 0; kind < alive.size(); ++kind) alive[kind] -= freed[index][kind];
    if (index % run == 0) profile.over_step.emplace_back();
    profile.over_step.back() = std::ranges::max(profile.over_step.back(), alive, {}, SumOfKinds);
    profile.at_peak = std::ranges::max(profile.at_peak, alive, {}, SumOfKinds);
  }
  return profile;
}

}  // namespace shakedown
