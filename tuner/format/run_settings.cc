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

Strings RunSettings::ToArguments() const {
  const RunSettings defaults;
  Strings words;
  const auto add = [&](const char* flag, auto member, const char* unit = "") {
    if (this->*member == defaults.*member) return;
    words.push_back(fmt::format("--{}={}{}", flag, this->*member, unit));
  };
  add("profile_start_step", &RunSettings::profile_start_step);
  add("profile_end_step", &RunSettings::profile_end_step);
  add("device", &RunSettings::device);
  add("memory_limit", &RunSettings::memory_limit, "B");
  add("threads", &RunSettings::threads);
  add("timeout", &RunSettings::timeout);
  add("setup_timeout", &RunSettings::setup_timeout);
  add("rendezvous", &RunSettings::rendezvous);
  add("token", &RunSettings::token);
  if (follow_links) words.emplace_back("--follow_links");
  add("overlap", &RunSettings::overlap);
  add("only_rank", &RunSettings::only_rank);
  add("trace", &RunSettings::trace_file);
  add("progress", &RunSettings::progress_file);
  add("staging_folder", &RunSettings::staging_folder);
  if (check_numerics) words.emplace_back("--check_numerics");
  add("first_step", &RunSettings::first_step);
  if (perturb_weights) words.emplace_back("--nudge_weights");
  add("skip_updates", &RunSettings::skip_updates);
  add("loss_scale_after_skips", &RunSettings::loss_scale_after_skips);
  if (digest) words.emplace_back("--digest");
  if (no_fusion) words.emplace_back("--no_fusion");
  if (no_graph) words.emplace_back("--no_graph");
  if (single_stream) words.emplace_back("--single_stream");
  if (tf32) words.emplace_back("--tf32");
  if (plain_kernels) words.emplace_back("--plain_kernels");
  for (const auto& [variable, file] : fetches) {
    words.push_back(fmt::format("--fetch={}={}", variable, file));
  }
  return words;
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
