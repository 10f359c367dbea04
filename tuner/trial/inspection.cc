#include "tuner/trial/inspection.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "dataloader/dataset.h"
#include "graph/text_form.h"
#include "ops/collective/collective.h"
#include "ops/registries.h"
#include "runtime/parallel.h"
#include "tuner/import/load_context.h"
#include "tuner/trial/fused_step.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

constexpr size_t kTemporariesListed = 10;

// The temporaries that are alive at the peak, the largest first.
std::vector<MemoryPeak::Tensor> TemporariesOf(const MemoryPeak& peak) {
  std::vector<MemoryPeak::Tensor> temporaries = peak.tensors;
  std::erase_if(temporaries, [](const MemoryPeak::Tensor& one) { return !one.is_temporary; });
  return temporaries;
}

Strings PeakLines(const MemoryPeak& peak) {
  const std::vector<MemoryPeak::Tensor> temporaries = TemporariesOf(peak);
  Strings lines(1);
  int64_t all = 0;
  int64_t unlisted = 0;
  for (const MemoryPeak::Tensor& one : temporaries) {
    all += one.bytes;
    if (lines.size() > kTemporariesListed) {
      unlisted += one.bytes;
      continue;
    }
    lines.push_back(fmt::format("{:>10}  {:<13}  {}: {}{}", FormatBytes(one.bytes),
                                InWords(one.kind), one.name, one.type,
                                one.module.empty() ? "" : " in " + one.module));
  }
  if (temporaries.size() > kTemporariesListed) {
    lines.push_back(fmt::format("{:>10}  in {} smaller one(s)", FormatBytes(unlisted),
                                temporaries.size() - kTemporariesListed));
  }
  lines[0] = fmt::format("{} of temporaries are alive in {}, at {}:", FormatBytes(all), peak.phase,
                         peak.op);
  return lines;
}

void NoteWhatAStepDoes(const LoadedTrial& trial, Inspection& found) {
  const Program& main = trial.main;
  found.synthetic_weights = trial.synthetic_weights && !main.state.empty();
  for (const ValueId output : main.outputs) {
    if (std::ranges::count(found.outputs, main.name(output)) == 0)
      found.outputs.push_back(main.name(output));
  }
  ForEachOp(main.ops, [&](const Op& op) { found.flops += CostOf({main, op}).flops; });
  const GroupMap& groups = found.context.groups;
  const Traffic traffic = TrafficOf(main, [&](int64_t group_id) {
    return groups.contains(group_id) ? std::ssize(groups.at(group_id)) : 1;
  });
  for (const auto& [kind, bytes] : traffic) found.collective_bytes += bytes;
  found.collectives = std::make_shared<CollectiveCalls>(CallsOf(trial.startup, main));
}

}  // namespace

Inspection Inspect(const fs::path& context_file, const RunSettings& settings, bool lists_fused) {
  Inspection found{context_file, LoadContext(context_file)};
  const OpRegistry ops = AllOps();
  const std::unique_ptr<SavedPrograms> saved = OpenPrograms(found.context);
  found.unsupported_ops = saved->UnsupportedOps(ops);
  found.threads = settings.ThreadsPerRank(found.context.world_size);
  SetThreadCount(found.threads);
  try {
    LoadedTrial trial = LoadTrial(found.context, FolderOf(context_file), ops);
    found.context.dataset = trial.dataset;
    found.startup_text = ToText(trial.startup);
    found.main_text = ToText(trial.main);
    found.parameter_count = found.context.parameter_count > 0 ? found.context.parameter_count
                                                              : ParameterCount(trial.main);
    NoteWhatAStepDoes(trial, found);
    const KernelRegistry kernels = CpuKernels();
    const FusedProgram fused(std::move(trial.stored_main), ops, settings);
    const ExecutionPlan plan =
        PlanExecution(std::move(trial.startup), fused.Step(found.context.schedule), kernels);
    if (lists_fused) found.main_text = ToText(plan.main.program);
    found.memory = plan.memory;
    found.peak = FindMemoryPeak(plan, fused.half_weights());
    const Dataset checked(trial.dataset, FolderOf(context_file), found.context.seed);
  } catch (...) {
    found.obstacle = CurrentError();
  }
  if (found.main_text.empty()) std::tie(found.startup_text, found.main_text) = saved->Listings();
  return found;
}

std::string ToText(const Inspection& inspection) {
  const TrialContext& context = inspection.context;
  std::string text;
  const auto row = [&](const char* heading, const std::string& value, const char* none = "none") {
    text += fmt::format("{:<17}{}\n", heading, value.empty() ? none : value);
  };
  row("Context",
      fmt::format("{}: rank {} of {}{}", inspection.context_file.string(), context.rank,
                  context.world_size, context.device == "cuda" ? ", made for a GPU" : ""));
  row("Model", context.model, "not recorded");
  row("Strategy", context.strategy, "not recorded");
  row("Packed with", context.packed_with, "not recorded");
  row("Loss", context.loss_variable);
  row("Weights", context.weights,
      context.startup_program.empty() ? "synthetic" : "from the startup program");
  for (const auto& [group_id, ranks] : context.groups) {
    row("Group", fmt::format("ring_id {}: ranks {}", group_id, fmt::join(ranks, ", ")));
  }
  row("Dataset", fmt::format("batch size {}, seed {}", context.dataset.batch_size, context.seed));
  for (const FieldSpec& field : context.dataset.fields) row("", Describe(field));
  if (inspection.memory) {
    row("Parameters", std::to_string(inspection.parameter_count));
    row("Memory plan",
        fmt::format("{} with {} thread(s)", Describe(*inspection.memory), inspection.threads));
    for (const char* heading = "Memory peak"; const std::string& line : PeakLines(inspection.peak))
      row(std::exchange(heading, ""), line);
  }
  row("Unsupported ops", Join(inspection.unsupported_ops));
  if (inspection.obstacle) {
    row("Cannot run",
        fmt::format("{}: {}", Name(inspection.obstacle->type()), inspection.obstacle->what()));
  }
  return fmt::format("{}\n// Startup program\n{}\n// Main program\n{}", text,
                     inspection.startup_text, inspection.main_text);
}

std::string ToJson(const Inspection& inspection) {
  const TrialContext& context = inspection.context;
  const std::optional<Error>& obstacle = inspection.obstacle;
  Json json = {{"schema_version", 1},
               {"ErrorType", obstacle ? Json(Name(obstacle->type())) : Json()},
               {"error_message", obstacle ? Json(obstacle->what()) : Json()},
               {"unsupported_ops", inspection.unsupported_ops},
               {"rank", context.rank},
               {"world_size", context.world_size},
               {"model", context.model},
               {"strategy", context.strategy},
               {"loss_variable", context.loss_variable},
               {"weights", context.weights},
               {"seed", context.seed},
               {"program_hash", ProgramHash(context)},
               {"batch_size", context.dataset.batch_size},
               {"groups", Json::object()},
               {"inputs", Json::array()},
               {"parameter_count", inspection.parameter_count},
               {"peak_bytes", inspection.memory ? Json(inspection.memory->total) : Json()},
               {"peak_op", inspection.memory ? Json(inspection.peak.op) : Json()},
               {"alive_at_peak", Json::array()},
               {"startup_program", inspection.startup_text},
               {"main_program", inspection.main_text}};
  for (const auto& [group_id, ranks] : context.groups)
    json["groups"][std::to_string(group_id)] = ranks;
  for (const FieldSpec& field : context.dataset.fields) {
    json["inputs"].push_back({{"name", field.name},
                              {"dtype", Name(field.type.dtype)},
                              {"shape", field.type.shape},
                              {"file", field.file.empty() ? Json() : Json(field.file)}});
  }
  for (const MemoryPeak::Tensor& one : TemporariesOf(inspection.peak)) {
    json["alive_at_peak"].push_back({{"name", one.name},
                                     {"type", one.type},
                                     {"kind", MemoryPeak::kNames.at(one.kind)},
                                     {"module", one.module},
                                     {"bytes", one.bytes}});
  }
  return JsonText(json);
}

}  // namespace shakedown
