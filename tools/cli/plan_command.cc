#include <iostream>

#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/run_flags.h"
#include "tools/cli/search_flags.h"
#include "tuner/report/ranking_text.h"
#include "tuner/search/machine.h"
#include "tuner/search/planner.h"

namespace shakedown {
namespace {

constexpr const char* kIntroduction =
    R"(Predicts each strategy's memory and speed without running it, for any number of devices.

Usage: shakedown plan --model MODEL [--strategy S]... [--hardware NAME|FILE] [options]

Examples:
  shakedown plan --model gpt2 --batch_size 64 --devices 8 --hardware a100-80gb
  shakedown plan --model mlp --strategy dp=2 --strategy tp=2
)";

constexpr size_t kRowsShown = 40;

Machine MachineOf(const std::string& hardware, const RunSettings& settings,
                  std::optional<int> ranks) {
  if (hardware.empty()) return Machine::Probe(settings, ranks);
  Machine machine{Hardware::Load(hardware)};
  machine.ranks = ranks.value_or(static_cast<int>(machine.hardware.devices_per_node));
  if (settings.memory_limit > 0) machine.hardware.memory_bytes = settings.memory_limit;
  return machine;
}

}  // namespace

int PlanCommand(const Strings& arguments) {
  ModelRequest request;
  SpaceRequest space;
  RunSettings settings;
  std::string hardware;
  bool json = false;
  Flags flags(kIntroduction);
  flags.Add("hardware", "NAME|FILE", "a100-80gb, h100-80gb or a JSON file (default: this machine)",
            SetText(hardware));
  AddDeviceFlags(flags, settings);
  flags.AddSwitch("json", "Print one JSON document", json);
  request.AddDataFlags(flags);
  request.AddModelFlags(flags, "Plan just this one. May be repeated");
  space.AddFlags(flags);
  if (!flags.Parse(arguments)) return 0;
  request.Settle(flags, "plan", arguments);

  if (!request.strategies.empty() &&
      (flags.Given("precision") || flags.Given("target") || flags.Given("space"))) {
    throw UsageError(
        "--precision, --target and --space are for a search, and cannot go with --strategy; that "
        "takes precision=bf16 and the like");
  }
  const ModelPacker packer(request.source, request.options, AllOps());
  // On this machine a rank's threads and memory depend on how many ranks there are.
  std::map<std::optional<int>, Machine> machines;
  const auto machine_for = [&](std::optional<int> ranks) -> const Machine& {
    if (!machines.contains(ranks)) machines[ranks] = MachineOf(hardware, settings, ranks);
    return machines[ranks];
  };
  const Machine& machine = machine_for(request.devices);
  for (const std::string& key : machine.hardware.ignored_keys) {
    std::cerr << fmt::format(
        "shakedown: note: {} has the key {}, which means nothing here; docs/tuning.md lists the "
        "keys\n",
        hardware, key);
  }
  Ranking ranking;
  for (const Strategy& strategy : request.strategies) {
    Planner(packer, machine_for(strategy.ranks()).hardware)
        .Plan(ranking.candidates.emplace_back(Candidate{strategy}));
  }
  if (request.strategies.empty()) {
    ranking.candidates =
        space.Candidates(machine.ranks, packer.model().batch_size, machine.hardware);
    Planner(packer, machine.hardware).Survey(ranking.candidates);
  }
  ranking.Sort();
  std::cout << (json ? ToJson(ranking)
                     : fmt::format("{}, batch {}, on {} x {}\n\n{}", packer.model().description,
                                   packer.model().batch_size, machine.ranks, machine.hardware.name,
                                   SearchTable(ranking, kRowsShown)));
  return ranking.best() == nullptr ? 1 : 0;
}

}  // namespace shakedown
