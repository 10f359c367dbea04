#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iostream>
#include <map>

#include "base/late_progress.h"
#include "base/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tools/cli/search_flags.h"
#include "tuner/cost/machine.h"
#include "tuner/search/batch_statistics.h"
#include "tuner/search/framework_exports.h"
#include "tuner/search/plan_answer.h"
#include "tuner/search/plan_report.h"
#include "tuner/search/planner.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/search_folder.h"
#include "tuner/search/shortlist.h"

namespace shakedown {
namespace {

constexpr const char* kPlanIntroduction =
    R"(Recommends a strategy for any number of devices, and predicts its speed and memory without running it.

Usage: shakedown plan --model MODEL [--strategy S]... [--hardware NAME|FILE] [options]

Examples:
  shakedown plan --model gpt2 --batch_size 64 --devices 8 --hardware a100-80gb
  shakedown plan --model gpt2 --batch_size 512 --devices 8,16,32 --hardware h100-80gb --tokens 10B
  shakedown plan --model mlp --strategy dp=2 --strategy tp=2 --precision bf16
)";

// For the alternatives to the recommendation. It is about a second's work.
constexpr int64_t kOpsPlannedForAnswer = 2'500;

struct PlanRequest {
  ModelRequest model;
  SpaceRequest space;
  RunSettings settings;
  std::string hardware;
  std::string out;
  double tokens = 0;
  bool json = false;
};

// Such as 15e12 or 15T.
double TokensIn(std::string text) {
  const std::map<int, double> scales = {
      {'K', 1e3}, {'M', 1e6}, {'B', 1e9}, {'G', 1e9}, {'T', 1e12}};
  const auto scale = text.empty()
                         ? scales.end()
                         : scales.find(std::toupper(static_cast<unsigned char>(text.back())));
  if (scale != scales.end()) text.pop_back();
  const double tokens = ParseReal(text).value_or(0) * (scale == scales.end() ? 1 : scale->second);
  Require(tokens >= 1 && tokens <= 1e30,
          "it takes a number of tokens, such as 300B, 15T or 1.5e13");
  return tokens;
}

void AddFlags(Flags& flags, PlanRequest& request) {
  flags.Add(
      "hardware", "NAME|FILE",
      Join(BuiltInGpuNames()) + ", or a JSON file such as doctor writes (default: this machine)",
      SetText(request.hardware));
  AddDeviceFlags(flags, request.settings);
  flags.Add("out", "DIR", "Write the report and the exported configurations there",
            SetText(request.out));
  flags.Add("tokens", "N", "Give the days and GPU-hours for this many, such as 300B or 15T",
            [&](const std::string& text) { request.tokens = TokensIn(text); });
  request.model.takes_lists = true;
  flags.AddSwitch("json", "Print one JSON document", request.json);
  request.model.AddDataFlags(flags);
  request.model.AddModelFlags(flags, "Plan just this one. May be repeated");
  AddSpaceFlags(flags, request.space);
}

void RefuseIgnoredFlags(const Flags& flags, const ModelRequest& model) {
  if (flags.Given("strategy") && model.device_counts.size() > 1)
    throw UsageError("a list of --devices is for a search, and cannot go with --strategy");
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
  std::ranges::sort(names, std::greater());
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

// The answer for one number of devices and one batch size.
struct PlanAnswer {
  Ranking ranking;
  std::string heading;
  Hardware hardware;
  ModelOutline outline;
  std::vector<std::vector<TimedAction>> timeline;
  std::string why_no_kernels;
};

// On this machine a rank's threads and memory depend on how many ranks there are.
using Machines = std::map<std::optional<int>, Machine>;

PlanAnswer AnswerFor(PlanRequest& request, const ModelPacker& packer, const Machines& machines,
                     std::optional<int> devices, LateProgress& progress) {
  const Machine& machine = machines.at(devices);
  const Model& model = packer.model();
  const Planner planner(packer, machine.hardware);
  PlanAnswer answer{.hardware = machine.hardware,
                    .outline = ModelOutline(model),
                    .why_no_kernels = planner.why_no_kernels()};
  Ranking& ranking = answer.ranking;
  ranking.parameter_count = packer.common().context.parameter_count;
  ranking.workload = planner.workload();
  ranking.workload.tokens = request.tokens;
  if (request.tokens > 0 && ranking.workload.tokens_per_sample == 0)
    throw UsageError("--tokens is for a model whose first input is token ids");
  const std::vector<Strategy>& strategies = request.model.strategies;
  for (const Strategy& strategy : strategies) {
    progress.Set(std::ssize(ranking.candidates), std::ssize(strategies),
                 "planning the memory of " + ToString(strategy));
    Candidate& candidate = ranking.candidates.emplace_back(Candidate{strategy});
    strategy.ranks() == machine.ranks
        ? planner.Plan(candidate)
        : Planner(packer, machines.at(strategy.ranks()).hardware).Plan(candidate);
  }
  ranking.Sort();
  if (strategies.empty()) {
    ranking.candidates = request.space.Candidates(machine.ranks, answer.outline, machine.hardware);
    const bool is_one_of_many =
        request.model.device_counts.size() > 1 || request.model.batch_sizes.size() > 1;
    PrescreenComparable(
        planner, model, request.space.space.only.contains("micro_batch"),
        {is_one_of_many ? 0 : kOpsPlannedForAnswer, std::bind_front(&LateProgress::Set, &progress)},
        ranking.candidates);
    Recommend(ranking);
  }
  answer.heading = fmt::format("{}, batch {}, in {}, on {} x {}\n{} parameters", model.description,
                               model.batch_size, PrecisionsOf(ranking.candidates), machine.ranks,
                               machine.hardware.name, fmt::group_digits(ranking.parameter_count));
  if (const Candidate* const best = ranking.best()) {
    if (std::string caveat = StatisticsCaveat(model, best->strategy); !caveat.empty())
      ranking.caveats.push_back(std::move(caveat));
    if (!request.out.empty()) answer.timeline = planner.cost_model().Timeline(best->strategy);
  }
  if (!machine.hardware.unmeasured.empty())
    ranking.caveats.push_back(fmt::format("The times for {} are less certain, since {}.",
                                          machine.hardware.name, machine.hardware.unmeasured));
  return answer;
}

// Of several, it is the first that fits, with a row for each.
PlanAnswer AnswerAll(PlanRequest& request) {
  ModelRequest& model = request.model;
  auto packer = std::make_unique<ModelPacker>(model.source, model.options, AllOps());
  std::ranges::for_each(packer->notes(), Note);
  std::vector<std::optional<int>> counts = {model.devices};
  if (model.device_counts.size() > 1)
    counts.assign(model.device_counts.begin(), model.device_counts.end());
  Machines machines;
  const auto probe = [&](std::optional<int> ranks) {
    if (!machines.contains(ranks)) machines[ranks] = MachineOf(request, ranks);
  };
  std::ranges::for_each(counts, probe);
  for (const Strategy& strategy : model.strategies) probe(strategy.ranks());
  for (const std::string& key : machines.begin()->second.hardware.ignored_keys)
    Note(fmt::format("{} has the key {}, which means nothing here; docs/planning.md lists the keys",
                     request.hardware, key));

  LateProgress progress;
  std::optional<PlanAnswer> shown;
  std::vector<ScalingRow> rows;
  for (const int64_t batch_size :
       model.batch_sizes.empty() ? std::set{packer->model().batch_size} : model.batch_sizes) {
    if (!rows.empty()) {
      model.source.spec.batch_size = batch_size;
      packer = std::make_unique<ModelPacker>(model.source, model.options, AllOps());
    }
    for (const std::optional<int> devices : counts) {
      PlanAnswer answer = AnswerFor(request, *packer, machines, devices, progress);
      const Candidate* const best = answer.ranking.best();
      rows.push_back({machines.at(devices).ranks, answer.ranking.workload,
                      best == nullptr ? std::nullopt : std::optional(*best)});
      if (!shown || shown->ranking.best() == nullptr) shown.emplace(std::move(answer));
    }
  }
  if (rows.size() > 1) shown->ranking.scaling = std::move(rows);
  return std::move(*shown);
}

// Returns the report's path.
fs::path SaveAnswer(const PlanRequest& request, PlanAnswer& answer) {
  Ranking& ranking = answer.ranking;
  if (ranking.best() != nullptr)
    ranking.notes = MissingExports(ranking.best()->strategy, answer.outline);
  SearchFolder::Facts facts = {{"Command", request.model.options.packed_with},
                               {"Model", Join(Split(answer.heading, '\n'), "; ")}};
  if (!ranking.caveats.empty()) facts.emplace_back("Caveats", Join(ranking.caveats, " "));
  const SearchFolder folder(request.out, std::move(facts), answer.hardware);
  folder.Save(ranking, answer.outline, [&](const Ranking& saved, const SearchFolder::Facts& all) {
    return PlanReport(saved, all, answer.timeline);
  });
  return folder.report();
}

}  // namespace

int PlanCommand(const Strings& arguments) {
  PlanRequest request;
  Flags flags(kPlanIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  RefuseIgnoredFlags(flags, request.model);
  if (request.space.precision)
    ApplyPrecision(arguments, *request.space.precision, request.model.strategies);
  request.model.Settle(flags, "plan", arguments);
  request.model.source.only_planned = true;

  PlanAnswer answer = AnswerAll(request);
  Ranking& ranking = answer.ranking;
  TellOfMissingKernels(answer.why_no_kernels, ranking);
  std::ranges::for_each(ranking.caveats, Note);
  const fs::path report = request.out.empty() ? fs::path() : SaveAnswer(request, answer);
  std::cout << (request.json ? ToJson(ranking) : answer.heading + "\n\n" + PlanText(ranking));
  if (!request.json && !report.empty())
    std::cout << fmt::format("\n{}{}Report: {}\n", Join(ranking.notes, "\n"),
                             ranking.notes.empty() ? "" : "\n", report.string());
  return ranking.best() == nullptr ? 1 : 0;
}

}  // namespace shakedown
