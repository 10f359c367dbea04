#include <iostream>

#include "base/build_info.h"
#include "base/progress_bar.h"
#include "base/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tools/cli/search_flags.h"
#include "tuner/cost/machine.h"
#include "tuner/format/summary.h"
#include "tuner/search/batch_statistics.h"
#include "tuner/search/framework_exports.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/search.h"
#include "tuner/search/search_folder.h"

namespace shakedown {
namespace {

constexpr const char* kTuneIntroduction =
    R"(Finds the fastest strategy that fits and trains as the serial run does. Run it again to resume.

Usage: shakedown tune --model MODEL --out DIR [options]

Examples:
  shakedown tune --model gpt2 --layers 4 --dimension 256 --seq_len 128 --out search
  shakedown tune --model smol/config.json --batch_size 64 --target deepspeed --max_minutes 10 --out search
)";

constexpr size_t kTuneRowsShown = 100;
constexpr double kMostStolen = 0.05;

struct TuneRequest {
  ModelRequest model;
  SpaceRequest space;
  SearchOptions options;
  std::string out;
  fs::path program = TrialProgram();
  bool json = false;
};

void AddFlags(Flags& flags, TuneRequest& request) {
  flags.Add("out", "DIR", "Where the trials, history.csv and report.html go", SetText(request.out));
  flags.AddSwitch("exhaustive", "Measure every candidate that fits", request.options.exhaustive);
  flags.Add("max_trials", "N", "Start no more candidates after this many trials",
            SetWhole(request.options.max_trials, 1));
  flags.Add("max_minutes", "X", "Start no more candidates after this long",
            SetNonNegative(request.options.max_minutes));
  flags.Add("trial_program", "FILE", "Start this for each rank, in place of shakedown-trial",
            SetText(request.program));
  flags.AddSwitch("json", "Print one JSON document", request.json);
  request.model.AddDataFlags(flags);
  request.model.AddModelFlags(flags, "");
  request.space.AddFlags(flags);
  AddTimingFlags(flags, request.options.settings);
  AddLauncherFlags(flags, request.options.settings);
}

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
      {"Command", request.model.options.packed_with},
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

int TuneCommand(const Strings& arguments) {
  TuneRequest request;
  Flags flags(kTuneIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  if (request.out.empty()) throw UsageError("--out is missing");
  request.model.Settle(flags, "tune", arguments);
  RunSettings& settings = request.options.settings;
  request.options.fixed_window =
      flags.Given("profile_start_step") || flags.Given("profile_end_step");
  settings.CheckWindow();
  RequireRunnable(request.program);

  const ModelPacker packer(request.model.source, request.model.options, AllOps());
  const Machine machine =
      Machine::Probe(settings, request.model.devices, SearchFolder::HardwareFile(request.out));
  settings.device = machine.hardware.device;
  NoteFlagsOfOtherDevice(flags, settings.device);
  if (settings.device == "cpu") settings.threads = machine.hardware.threads;
  const ModelOutline outline(packer.model());
  std::vector<Candidate> candidates =
      request.space.Candidates(machine.ranks, outline, machine.hardware);
  const SearchFolder::Facts facts = FactsOf(request, packer.model(), machine, candidates.size());
  const SearchFolder folder(request.out, facts, machine.hardware);
  for (const auto& [name, value] : facts) std::cerr << fmt::format("{:<10}{}\n", name, value);
  for (const std::string& note : packer.notes())
    std::cerr << fmt::format("{:<10}{}\n", "Note", note);

  const Planner planner(packer, machine.hardware);
  PrescreenComparable(planner, packer.model(), request.space.space.only.contains("micro_batch"),
                      candidates);
  request.options.lone_rank_bytes = LoneRankBytes(machine, settings);
  TrialStore store(request.out, packer,
                   BuildDescription() + machine.hardware.name +
                       request.program.filename().string() + Join(settings.launcher),
                   settings, request.program);
  std::optional<ProgressBar> bar(std::in_place);
  Search search(packer.model(), planner, store, request.options,
                [&](Ranking so_far, const SearchProgress& progress) {
                  const Candidate* const best = so_far.best();
                  folder.Log(progress.event);
                  so_far.notes = {"The search had not ended when this was written."};
                  folder.Save(so_far, outline);
                  bar->Show(progress.done, progress.total,
                            best == nullptr ? "no winner yet"
                                            : fmt::format("best {} at {}", ToString(best->strategy),
                                                          FormatRate(best->Speed().mean)),
                            progress.event);
                });
  const StolenTime stolen;
  Ranking ranking = search.Run(std::move(candidates));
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
  folder.Save(ranking, outline);
  const std::string ending =
      fmt::format("{}{}{}{} trial(s) ran. Report: {}", Conclusion(ranking), Join(notes, "\n"),
                  notes.empty() ? "" : "\n", ranking.trials_run, folder.report().string());
  folder.Log(ending);
  std::cout << (request.json ? ToJson(ranking)
                             : "\n" + SearchTable(ranking, kTuneRowsShown) + "\n" + ending + "\n");
  return ranking.best() == nullptr || search.signal() != 0 ? 1 : 0;
}

}  // namespace shakedown
