#include "tuner/format/run_settings.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/host_limits.h"
#include "runtime/parallel.h"

namespace shakedown {

void RunSettings::CheckWindow() const {
  Require(profile_start_step >= 0, "--profile_start_step must not be negative, but is {}",
          profile_start_step);
  Require(profile_end_step > profile_start_step,
          "the timing window [{}, {}) is empty: --profile_end_step must be greater than "
          "--profile_start_step",
          profile_start_step, profile_end_step);
  Require(profile_end_step <= kMaxSteps, "--profile_end_step is past the limit of {}", kMaxSteps);
}

int RunSettings::ThreadsPerRank(int world_size) const {
  return threads > 0 ? static_cast<int>(threads)
                     : DefaultThreadCount(static_cast<double>(AvailableCores()) / world_size);
}

std::vector<std::filesystem::path> RunSettings::OutputFiles() const {
  std::vector<std::filesystem::path> files = {trace_file, progress_file};
  for (const auto& [variable, file] : fetches) files.emplace_back(file);
  std::erase(files, "");
  return files;
}

std::string ShellCommand(const Strings& words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=.,/:@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  Strings quoted;
  for (const std::string& word : words) {
    if (!word.empty() && std::ranges::all_of(word, is_plain)) {
      quoted.push_back(word);
      continue;
    }
    std::string& text = quoted.emplace_back("'");
    for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
    text += "'";
  }
  return Join(quoted, " ");
}

}  // namespace shakedown
