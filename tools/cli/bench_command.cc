#include <algorithm>
#include <iostream>

#include "base/progress_bar.h"
#include "base/strings.h"
#include "ops/registries.h"
#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tuner/cost/machine.h"
#include "tuner/launch/launcher.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/pack/model_packer.h"
#include "tuner/search/bench_strategies.h"
#include "tuner/search/ranking_text.h"

namespace shakedown {
namespace {

constexpr const char* kBenchIntroduction =
    R"(Runs a list of strategies side by side: those given, or else no tensor parallelism and then every
layout of it that the devices allow, and for a transformer also sequence, context, expert and pipeline
parallelism. It takes the flags of `colossalai benchmark`, and its defaults.

Usage: shakedown bench [--model MODEL] [--strategy S]... [--preset NAME]... [options]

Examples:
  shakedown bench -g 8 -m mlp -b 8 -s 16 -d 64 -l 3
  shakedown bench --model bert --preset torch_ddp --preset gemini
  shakedown bench --model gpt2 --strategy dp=2,zero=1 --json
)";

struct BenchRequest {
  ModelRequest model;
  RunSettings settings;
  Strings presets;
  std::optional<int64_t> warmup_steps;
  std::optional<int64_t> profile_steps;
  bool json = false;
};

void AddFlags(Flags& flags, BenchRequest& request) {
  flags.Add(
      "preset", "NAME",
      "A row as one of ColossalAI's plugins: " + Join(PresetNames()) + ". May be repeated",
      [&](const std::string& text) { request.presets.push_back(OneOf(text, PresetNames())); });
  flags.Add("warmup_steps,w", "N", "Steps before the timed ones (default 10)",
            SetWhole(request.warmup_steps, 0));
  flags.Add("profile_steps,num_steps,p", "N", "Timed steps (default 50)",
            SetWhole(request.profile_steps, 1));
  flags.Add("bs", "N", "As --batch_size", SetWhole(request.model.batch_size, 1));
  flags.Add("hid_dim", "N", "As --dimension, and makes the default model one block of ffn",
            SetWhole(request.model.source.spec.dimension, 1));
  flags.AddSwitch("json", "Print one JSON document", request.json);
  request.model.AddDataFlags(flags);
  request.model.AddModelFlags(flags, "A row to run. May be repeated");
  AddTimingFlags(flags, request.settings);
  AddLauncherFlags(flags, request.settings);
  flags.Section("What to record");
  AddRunFlagGroup(flags, request.settings, RunFlag::Group::kProgress);
}

// The older command had other flags, and another model.
void TakeDefaults(const Flags& flags, BenchRequest& request) {
  ModelSpec& spec = request.model.source.spec;
  const bool older = flags.Given("bs") || flags.Given("hid_dim");
  if (spec.name.empty() && older)
    spec = {"ffn", spec.layers.value_or(1),   spec.dimension, {}, spec.seq_len.value_or(120),
            {},    spec.dropout.value_or(0.1)};
  if (spec.name.empty()) spec.name = "mlp";
  const bool sweeps = request.model.strategies.empty() && request.presets.empty();
  if (sweeps && spec.name == "mlp") {
    spec.layers = spec.layers.value_or(2);
    spec.seq_len = spec.seq_len.value_or(512);
  }
  for (const auto& [flag, other] : {std::pair("warmup_steps", "profile_start_step"),
                                    std::pair("profile_steps", "profile_end_step")}) {
    if (flags.Given(flag) && flags.Given(other))
      throw UsageError(fmt::format("--{} and --{} set the same step; give only one", flag, other));
  }
  RunSettings& settings = request.settings;
  settings.profile_start_step = request.warmup_steps.value_or(settings.profile_start_step);
  if (request.profile_steps || !flags.Given("profile_end_step")) {
    settings.profile_end_step = settings.profile_start_step + request.profile_steps.value_or(50);
  }
  settings.follow_links = true;
  settings.CheckWindow();
}

std::vector<Candidate> RowsOf(const BenchRequest& request, const Model& model) {
  std::vector<Candidate> rows;
  for (const Strategy& strategy : request.model.strategies) rows.push_back({strategy});
  if (!rows.empty() && request.presets.empty()) return rows;
  const int devices =
      request.model.devices ? *request.model.devices : Machine::UsualRanks(request.settings);
  for (const std::string& preset : request.presets) rows.push_back({PresetNamed(preset, devices)});
  return rows.empty() ? LayoutCandidates(devices, ModelOutline(model)) : rows;
}

// Returns whether a trial was started.
bool RunRow(Candidate& row, const ModelPacker& packer, const RunSettings& settings, Watch& watch) {
  std::optional<TrialDraft> draft;
  try {
    draft =
        packer.Draft(row.strategy, packer.Divide(row.strategy, BudgetHere(row.strategy, settings)));
  } catch (const Error& error) {
    row.Reject(Candidate::Status::kInvalid, error.what());
    return false;
  }
  const ScratchFolder folder = ScratchForRanks(settings);
  TrialResult result;
  try {
    draft->refers_to_files = true;
    SaveTrial(*draft, folder.path(), false, packer.ops());
    result = LaunchRanks(TrialProgram(), SavedTrial::Find(folder.path()).contexts, settings,
                         folder.path() / kDefaultResultFile, &watch);
  } catch (const Error& error) {
    result = {.error_type = error.type(), .error_message = error.what()};
  }
  if (result.memory.total > 0) row.memory = result.memory;
  row.error_type = result.error_type;
  result.error_type ? row.Reject(Candidate::Status::kFailed, result.error_message)
                    : row.runs.push_back(result);
  return true;
}

}  // namespace

int BenchCommand(const Strings& arguments) {
  BenchRequest request;
  Flags flags(kBenchIntroduction);
  AddFlags(flags, request);
  if (!flags.Parse(arguments)) return 0;
  TakeDefaults(flags, request);
  request.model.Settle(flags, "bench", arguments);

  const ModelPacker packer(request.model.source, request.model.options, AllOps());
  for (const std::string& note : packer.notes()) Note(note);
  Ranking ranking{RowsOf(request, packer.model())};
  Watch watch{.speaker = -1};
  {
    const ProgressBar bar;
    for (int64_t done = 0; Candidate & row : ranking.candidates) {
      if (row.status == Candidate::Status::kOk && watch.signal != 0)
        row.Reject(Candidate::Status::kPruned, "the sweep was interrupted");
      if (row.status == Candidate::Status::kOk && RunRow(row, packer, request.settings, watch))
        ++ranking.trials_run;
      bar.Show(++done, std::ssize(ranking.candidates),
               fmt::format("{}: {}", ToString(row.strategy), Name(row.status)));
    }
  }
  const std::string table = fmt::format("{}, batch {}\n\n{}", packer.model().description,
                                        packer.model().batch_size, BenchTable(ranking));
  ranking.Sort();
  if (const Candidate* const best = ranking.best())
    NoteFlagsOfOtherDevice(flags, best->runs.front().device);
  std::cout << (request.json ? ToJson(ranking) : table);
  return ranking.best() == nullptr || watch.signal != 0 ? 1 : 0;
}

}  // namespace shakedown
