#include "tools/cli/notes.h"

#include "base/log.h"
#include "base/strings.h"
#include "tuner/format/run_flags.h"

namespace shakedown {

void Note(std::string_view text) { Logger::Console("shakedown: ").Note(text); }

void NoteFlagsOfOtherDevice(const Flags& flags, std::string_view device) {
  Strings idle;
  for (const RunFlag& flag : RunFlags()) {
    const bool is_of_other =
        (device == "cpu" && flag.only_on == "cuda") || (device == "cuda" && flag.only_on == "cpu");
    if (is_of_other && flags.Given(flag.name)) idle.push_back("--" + flag.name);
  }
  if (device == "cpu" && flags.Given("device_id")) idle.emplace_back("--device_id");
  if (idle.empty()) return;
  Note(fmt::format("{} {} no effect on {}", Join(idle), idle.size() == 1 ? "has" : "have",
                   device == "cpu" ? "the CPU" : "a GPU"));
}

}  // namespace shakedown
