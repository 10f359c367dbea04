#include <iostream>

#include "tools/cli/commands.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/notes.h"
#include "tools/cli/run_flags.h"
#include "tools/cli/search_flags.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/tune.h"

namespace shakedown {
namespace {

constexpr const char* kTuneIntroduction =
    R"(Finds the fastest strategy that fits and trains as the serial run does. Run it again to resume.

Usage: shakedown tune --model MODEL --out DIR [options]

Examples:
  shakedown tune --model gpt2 --layers 4 --dimension 256 --seq_len 128 --out search
  shakedown tune --model smol/config.json --batch_size 64 --target deepspeed --max_minutes 10 --out search
)";

void AddFlags(Flags& flags, TuneRequest& request, ModelRequest& model, bool& json) {
  flags.Add("out", "DIR", "Where the trials, history.csv and report.html go", SetText(request.out));
  flags.AddSwitch("exhaustive", "Measure every candidate that fits", request.options.exhaustive);
  flags.Add("max_trials", "N", "Start no more candidates after this many trials",
            SetWhole(request.options.max_trials, 1));
  flags.Add("max_minutes", "X", "Start no more candidates after this long",
            SetNonNegative(request.options.max_minutes));
  flags.Add("trial_program", "FILE", "Start this for each rank, in place of shakedown-trial",
            SetText(request.program));
  flags.AddSwitch("json", "Print one JSON document", json);
  model.AddDataFlags(flags);
  model.AddModelFlags(flags, "");
  AddSpaceFlags(flags, request.space);
  AddTimingFlags(flags, request.options.settings);
  AddLauncherFlags(flags, request.options.settings);
}

}  // namespace

int TuneCommand(const Strings& arguments) {
  TuneRequest request;
  Flags flags(kTuneIntroduction);
  ModelRequest model;
  bool json = false;
  AddFlags(flags, request, model, json);
  if (!flags.Parse(arguments)) return 0;
  if (request.out.empty()) throw UsageError("--out is missing");
  model.Settle(flags, "tune", arguments);
  request.options.fixed_window =
      flags.Given("profile_start_step") || flags.Given("profile_end_step");

  request.source = model.source;
  request.pack = model.options;
  request.devices = model.devices;
  const TuneOutcome outcome = Tune(std::move(request), [&](const std::string& device) {
    NoteFlagsOfOtherDevice(flags, device);
  });
  std::cout << (json ? ToJson(outcome.ranking) : ToText(outcome));
  return outcome.ranking.best() == nullptr || outcome.was_interrupted ? 1 : 0;
}

}  // namespace shakedown
