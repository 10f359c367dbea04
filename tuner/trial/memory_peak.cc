#include "tuner/trial/memory_peak.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "tuner/trial/modules.h"

namespace shakedown {
namespace {

void AddVariables(const ExecutionPlan& plan, const std::vector<HalfWeight>& half_weights,
                  const ModuleIndex& modules, MemoryPeak& peak) {
  std::map<std::string_view, std::string> module_of;
  for (const State& state : plan.main.program.state)
    module_of[state.name] = modules.OfValue(state.in == kNoValue ? state.out : state.in);
  std::map<std::string_view, MemoryPeak::Kind> kind_of;
  for (const HalfWeight& half : half_weights) kind_of[half.name] = MemoryPeak::kWeightCopies;

  peak.by_kind[MemoryPeak::kOptimizerState] = plan.layout.end;
  for (const auto& [name, place] : plan.layout.places) {
    if (place.offset >= kHostOffset) continue;
    const MemoryPeak::Kind kind =
        kind_of
            .try_emplace(name,
                         place.is_parameter ? MemoryPeak::kParameters : MemoryPeak::kOptimizerState)
            .first->second;
    const int64_t bytes = RoundUp(place.type.bytes(), kArenaAlignment);
    peak.by_kind[MemoryPeak::kOptimizerState] -= bytes;
    peak.by_kind[kind] += bytes;
    peak.tensors.push_back({name, ToString(place.type), kind, module_of[name], bytes, false});
  }
}

}  // namespace

int64_t MemoryPeak::total() const { return std::reduce(by_kind.begin(), by_kind.end()); }

MemoryPeak FindMemoryPeak(const ExecutionPlan& plan, const std::vector<HalfWeight>& half_weights) {
  const Program& program = plan.main.program;
  const MemoryProfile profile = ProfileMemory(plan.main);
  const ModuleIndex modules(program);
  MemoryPeak peak;
  if (!profile.over_step.empty()) {
    const Op& op = *plan.main.tasks[profile.peak_task].op;
    peak.op = Describe(program, op);
    peak.phase = kPhaseNames.at(static_cast<size_t>(PhaseOf(op.role)));
    peak.position = (static_cast<double>(profile.peak_point) + 0.5) /
                    static_cast<double>(profile.over_step.size());
  }
  AddVariables(plan, half_weights, modules, peak);
  peak.by_kind[MemoryPeak::kWorkspace] = plan.memory.workspace;
  peak.by_kind[MemoryPeak::kFragmentation] = plan.memory.temporaries;
  for (const LiveValue& live : AliveDuring(plan.main, profile.peak_task)) {
    const auto kind = static_cast<MemoryPeak::Kind>(int{MemoryPeak::kWeightCopies} + live.kind);
    peak.by_kind[kind] += live.bytes;
    peak.by_kind[MemoryPeak::kFragmentation] -= live.bytes;
    peak.tensors.push_back({program.name(live.value), ToString(program.type(live.value)), kind,
                            modules.OfValue(live.value), live.bytes});
  }
  std::ranges::stable_sort(peak.tensors, std::greater(), &MemoryPeak::Tensor::bytes);
  for (const auto& [copies, gradients, activations] : profile.over_step)
    peak.over_step.push_back({plan.layout.end, copies, gradients, activations});
  return peak;
}

std::string InWords(MemoryPeak::Kind kind) {
  std::string words = MemoryPeak::kNames.at(kind);
  std::ranges::replace(words, '_', ' ');
  return words;
}

}  // namespace shakedown
