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

std::vector<Inspection::Temporary> LargestTemporaries(const ExecutionPlan& plan) {
  std::vector<Inspection::Temporary> all;
  for (const Task& task : plan.main.tasks) {
    for (const ValueId value : Writes(task)) {
      const int64_t offset = plan.main.memory.offsets[value];
      const Value& written = plan.main.program.values[value];
      if (offset >= plan.layout.end && offset < kHostOffset)
        all.push_back({written.name, written.type, offset});
    }
  }
  std::ranges::stable_sort(all, std::greater(),
                           [](const auto& entry) { return entry.type.bytes(); });
  all.resize(std::min(all.size(), kTemporariesListed));
  return all;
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
    const ExecutionPlan plan = PlanExecution(
        std::move(trial.startup),
        FusedProgram(std::move(trial.stored_main), ops, settings).Step(found.context.schedule),
        kernels);
    if (lists_fused) found.main_text = ToText(plan.main.program);
    found.memory = plan.memory;
    found.largest_temporaries = LargestTemporaries(plan);
    const Dataset checked(trial.dataset, FolderOf(context_file), found.context.seed);
  } catch (...) {
    found.obstacle = CurrentError();
  }
  if (found.main_text.empty()) std::tie(found.startup_text, found.main_text) = saved->Listings();
  return found;
}

std::string ToText(const Inspection& inspection) {
  const TrialContext& context = inspection.context;
  // The programs come first, so that the summary is what stays on the screen.
  std::string text = fmt::format("// Startup program\n{}\n// Main program\n{}\n",
                                 inspection.startup_text, inspection.main_text);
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
    row("", fmt::format("temporaries alive at once: {}; the largest:",
                        FormatBytes(inspection.memory->live_temporaries)));
    for (const Inspection::Temporary& temporary : inspection.largest_temporaries) {
      row("", fmt::format("{:>10} at {:<12} {}: {}", FormatBytes(temporary.type.bytes()),
                          temporary.offset, temporary.name, ToString(temporary.type)));
    }
  }
  row("Unsupported ops", Join(inspection.unsupported_ops));
  if (inspection.obstacle) {
    row("Cannot run",
        fmt::format("{}: {}", Name(inspection.obstacle->type()), inspection.obstacle->what()));
  }
  return text;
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
  return JsonText(json);
}

}  // namespace shakedown
