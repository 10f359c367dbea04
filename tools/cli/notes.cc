#include "tools/cli/notes.h"

#include <iostream>

#include "base/strings.h"

namespace shakedown {

void Note(std::string_view text) { std::cerr << "shakedown: note: " << text << "\n"; }

void NoteFlagsOfOtherDevice(const Flags& flags, std::string_view device) {
  Strings idle;
  const auto add = [&](const Strings& names) {
    for (const std::string& name : names) {
      if (flags.Given(name)) idle.push_back("--" + name);
    }
  };
  if (device == "cpu") add({"tf32", "no_graph", "single_stream", "plain_kernels", "device_id"});
  if (device == "cuda") add({"threads", "overlap"});
  if (idle.empty()) return;
  Note(fmt::format("{} {} no effect on {}", Join(idle), idle.size() == 1 ? "has" : "have",
                   device == "cpu" ? "the CPU" : "a GPU"));
}

}  // namespace shakedown
