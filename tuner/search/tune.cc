#include "tuner/search/tune.h"

#include "base/build_info.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "ops/registries.h"
#include "tuner/cost/machine.h"
#include "tuner/search/batch_statistics.h"
#include "tuner/search/framework_exports.h"
#include "tuner/search/html_report.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/search_folder.h"

namespace shakedown {

namespace {

constexpr int64_t kOpsPlannedForTrials = 20'000;
constexpr double kMostStolen = 0.05;

// The ranks of one host share its memory, and one that runs alone has all of it.
int64_t LoneRankBytes(const Machine& machine, const RunSettings& settings) {
  if (machine.hardware.device != "cpu" || !settings.launcher.empty()) return 0;
  const int64_t bytes = machine.hardware.memory_bytes * machine.ranks;
  return settings.memory_limit > 0 ? std::min(bytes, settings.memory_limit) : bytes;
}

SearchFolder::Facts FactsOf(const TuneRequest& request, const Model& model, const Machine& machine,
                            size_t candidates) {
  const Hardware& hardware = machine.hardware;
  const SearchOptions& options = request.options;
  Strings limits = {options.exhaustive ? "all that fit" : "the most promising"};
  if (options.max_trials > 0) limits.push_back(fmt::format("within {} trials", options.max_trials));
  if (options.max_minutes > 0)
    limits.push_back(fmt::format("within {} minutes", options.max_minutes));
  return {
      {"Command", request.pack.packed_with},
      {"Model", fmt::format("{}, batch {}", model.description, model.batch_size)},
      {"Devices",
       fmt::format(
           "{} rank(s) on {}{}", machine.ranks, hardware.name,
           hardware.device == "cpu" ? fmt::format(", {} thread(s) each", hardware.threads) : "")},
      {"Memory", FormatBytes(hardware.memory_bytes) + " for each rank"},
      {"Space", fmt::format("{} candidates in {}{}", candidates,
                            ValueOf({.precision = request.space.space.precision}, "precision"),
                            request.space.target.empty() ? "" : ", for " + request.space.target)},
      {"Measures", Join(limits)},
      {"Build", BuildDescription()}};
}

}  // namespace

TuneOutcome Tune(TuneRequest request, const std::function<void(const std::string&)>& on_device) {
  RunSettings& settings = request.options.settings;
  settings.CheckWindow();
  RequireRunnable(request.program);
  const ModelPacker packer(request.source, request.pack, AllOps());
  const Machine machine =
      Machine::Probe(settings, request.devices, SearchFolder::HardwareFile(request.out));
  settings.device = machine.hardware.device;
  if (on_device) on_device(settings.device);
  if (settings.device == "cpu") settings.threads = machine.hardware.threads;
  const ModelOutline outline(packer.model());
  std::vector<Candidate> candidates =
      request.space.Candidates(machine.ranks, outline, machine.hardware);
  const SearchFolder::Facts facts = FactsOf(request, packer.model(), machine, candidates.size());
  const SearchFolder folder(request.out, facts, machine.hardware);
  const Logger console = Logger::Console();
  for (const auto& [name, value] : facts) console.Info(fmt::format("{:<10}{}", name, value));
  for (const std::string& note : packer.notes())
    console.Info(fmt::format("{:<10}{}", "Note", note));

  const Planner planner(packer, machine.hardware, settings);
  PrescreenComparable(planner, packer.model(), request.space.space.only.contains("micro_batch"),
                      {request.options.exhaustive ? INT64_MAX : kOpsPlannedForTrials}, candidates);
  request.options.lone_rank_bytes = LoneRankBytes(machine, settings);
  TrialStore store(request.out, packer,
                   BuildDescription() + machine.hardware.name +
                       request.program.filename().string() + Join(settings.launcher),
                   settings, request.program, BudgetOn(machine.hardware, settings));
  std::optional<ProgressBar> bar(std::in_place);
  Search search(packer.model(), planner, store, request.options,
                [&](Ranking so_far, const SearchProgress& progress) {
                  const Candidate* const best = so_far.best();
                  folder.Log(progress.event);
                  so_far.notes = {"The search had not ended when this was written."};
                  folder.Save(so_far, outline, HtmlReport);
                  bar->Show(progress.done, progress.total,
                            best == nullptr ? "no winner yet"
                                            : fmt::format("best {} at {}", ToString(best->strategy),
                                                          FormatRate(best->Speed().mean)),
                            progress.event);
                });
  const StolenTime stolen;
  Ranking ranking = search.Run(std::move(candidates));
  ranking.workload = planner.workload();
  bar.reset();

  Strings& notes = ranking.notes;
  if (const double share = stolen.Share(); share > kMostStolen && ranking.trials_run > 0) {
    notes.push_back(
        fmt::format("This virtual machine's host took {:.0f}% of its time during the search, so "
                    "close speeds may be in the wrong order.",
                    100 * share));
  }
  if (search.signal() != 0)
    notes.emplace_back("The search was interrupted; the same command resumes it.");
  if (const Candidate* const best = ranking.best()) {
    for (std::string& why : MissingExports(best->strategy, outline))
      notes.push_back(std::move(why));
  }
  folder.Save(ranking, outline, HtmlReport);
  std::string ending =
      fmt::format("{}{}{}{} trial(s) ran. Report: {}", Conclusion(ranking), Join(notes, "\n"),
                  notes.empty() ? "" : "\n", ranking.trials_run, folder.report().string());
  folder.Log(ending);
  return {std::move(ranking), search.signal() != 0, std::move(ending)};
}

std::string ToText(const TuneOutcome& outcome) {
  return "\n" + SearchTable(outcome.ranking) + "\n" + outcome.conclusion + "\n";
}

}  // namespace shakedown
