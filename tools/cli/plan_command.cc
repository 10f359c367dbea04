#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iostream>
#include <map>

#include "base/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tools/cli/search_flags.h"
#include "tuner/cost/machine.h"
#include "tuner/search/batch_statistics.h"
#include "tuner/search/planner.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/search_folder.h"

namespace shakedown {
namespace {

constexpr const char* kPlanIntroduction =
    R"(Predicts each strategy's memory and speed without running it, for any number of devices.

Usage: shakedown plan --model MODEL [--strategy S]... [--hardware NAME|FILE] [options]

Examples:
  shakedown plan --model gpt2 --batch_size 64 --devices 8 --hardware a100-80gb
  shakedown plan --model mlp --strategy dp=2 --strategy tp=2 --precision bf16
)";

constexpr size_t kPlanRowsShown = 40;

struct PlanRequest {
  ModelRequest model;
  SpaceRequest space;
  RunSettings settings;
  std::string hardware;
  std::string out;
  bool json = false;
};

void AddFlags(Flags& flags, PlanRequest& request) {
  flags.Add("hardware", "NAME|FILE", "a100-80gb, h100-80gb or a JSON file (default: this machine)",
            SetText(request.hardware));
  AddDeviceFlags(flags, request.settings);
  flags.Add("out", "DIR", "Write the report and the exported configurations there",
            SetText(request.out));
  flags.AddSwitch("json", "Print one JSON document", request.json);
  request.model.AddDataFlags(flags);
  request.model.AddModelFlags(flags, "Plan just this one. May be repeated");
  AddSpaceFlags(flags, request.space);
}

void RefuseIgnoredFlags(const Flags& flags) {
  if (flags.Given("strategy") && (flags.Given("target") || flags.Given("space")))
    throw UsageError("--target and --space are for a search, and cannot go with --strategy");
  if (flags.Given("hardware") && (flags.Given("device") || flags.Given("threads")))
    throw UsageError("--device and --threads are for this machine, and cannot go with --hardware");
}

// A parsed strategy does not tell a precision that was left out from an explicit fp32, so the
// arguments are searched for that.
void ApplyPrecision(const Strings& arguments, DType precision, std::vector<Strategy>& strategies) {
  const bool names_fp32 = std::ranges::any_of(arguments, [](std::string argument) {
    std::erase(argument, ' ');
    for (char& c : argument) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return !argument.starts_with("--precision") &&
           argument.find("precision=fp32") != std::string::npos;
  });
  for (Strategy& strategy : strategies) {
    const bool is_named = names_fp32 || strategy.precision != DType::kFloat32;
    if (is_named && strategy.precision != precision) {
      throw UsageError(fmt::format("--precision is {}, but a --strategy has precision={}",
                                   ValueOf({.precision = precision}, "precision"),
                                   ValueOf(strategy, "precision")));
    }
    strategy.precision = precision;
  }
}

Machine MachineOf(const PlanRequest& request, std::optional<int> ranks) {
  if (request.hardware.empty()) return Machine::Probe(request.settings, ranks);
  Machine machine{Hardware::Load(request.hardware)};
  machine.ranks = ranks.value_or(static_cast<int>(machine.hardware.devices_per_node));
  if (request.settings.memory_limit > 0)
    machine.hardware.memory_bytes = request.settings.memory_limit;
  return machine;
}

// Such as "bf16", or "fp32 and bf16".
std::string PrecisionsOf(const std::vector<Candidate>& candidates) {
  Strings names;
  for (const Candidate& candidate : candidates) {
    const std::string name = ValueOf(candidate.strategy, "precision");
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return Join(names, " and ");
}

// In each row too, since a table or a JSON document outlives what went to stderr.
void TellOfMissingKernels(const std::string& why, Ranking& ranking) {
  if (why.empty()) return;
  Note(
      "no GPU kernel could be loaded, so each row's memory leaves out their workspace, and no op "
      "is checked for having a kernel: " +
      why);
  for (Candidate& candidate : ranking.candidates) {
    if (candidate.status == Candidate::Status::kOk)
      candidate.reason = "the memory leaves out the GPU kernels' workspace";
  }
}

}  // namespace

int PlanCommand(const Strings& arguments) {
  PlanRequest request;
  Flags flags(kPlanIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  RefuseIgnoredFlags(flags);
  std::vector<Strategy>& strategies = request.model.strategies;
  if (request.space.precision) ApplyPrecision(arguments, *request.space.precision, strategies);
  request.model.Settle(flags, "plan", arguments);

  request.model.source.only_planned = true;
  const ModelPacker packer(request.model.source, request.model.options, AllOps());
  std::ranges::for_each(packer.notes(), Note);
  // On this machine a rank's threads and memory depend on how many ranks there are.
  std::map<std::optional<int>, Machine> machines;
  const auto machine_for = [&](std::optional<int> ranks) -> const Machine& {
    if (!machines.contains(ranks)) machines[ranks] = MachineOf(request, ranks);
    return machines[ranks];
  };
  const Machine& machine = machine_for(request.model.devices);
  for (const std::string& key : machine.hardware.ignored_keys) {
    Note(fmt::format("{} has the key {}, which means nothing here; docs/planning.md lists the keys",
                     request.hardware, key));
  }
  const Planner planner(packer, machine.hardware);
  Ranking ranking;
  for (const Strategy& strategy : strategies) {
    Planner(packer, machine_for(strategy.ranks()).hardware)
        .Plan(ranking.candidates.emplace_back(Candidate{strategy}));
  }
  if (strategies.empty()) {
    ranking.candidates =
        request.space.Candidates(machine.ranks, ModelOutline(packer.model()), machine.hardware);
    PrescreenComparable(planner, packer.model(), request.space.space.only.contains("micro_batch"),
                        ranking.candidates);
  }
  TellOfMissingKernels(planner.why_no_kernels(), ranking);
  ranking.parameter_count = packer.common().context.parameter_count;
  const std::string heading =
      fmt::format("{}, batch {}, in {}, on {} x {}\n{} parameters", packer.model().description,
                  packer.model().batch_size, PrecisionsOf(ranking.candidates), machine.ranks,
                  machine.hardware.name, fmt::group_digits(ranking.parameter_count));
  ranking.Sort();
  if (const Candidate* const best = ranking.best()) {
    if (std::string caveat = StatisticsCaveat(packer.model(), best->strategy); !caveat.empty())
      Note(ranking.caveats.emplace_back(std::move(caveat)));
  }
  if (!request.out.empty()) {
    SearchFolder(request.out, {{"Command", request.model.options.packed_with}}, machine.hardware)
        .Save(ranking, ModelOutline(packer.model()));
  }
  std::cout << (request.json ? ToJson(ranking)
                             : heading + "\n\n" + SearchTable(ranking, kPlanRowsShown));
  return ranking.best() == nullptr ? 1 : 0;
}

}  // namespace shakedown
