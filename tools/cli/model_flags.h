#pragma once

#include <set>

#include "tools/cli/flags.h"
#include "tuner/pack/pack.h"

namespace shakedown {

// The flags that say what to train, for every command that takes a model.
struct ModelRequest {
  static constexpr const char* kModelSection = "From a model";
  static constexpr const char* kRecipeSection =
      "How to train it (a saved trial keeps its own optimizer, unless --optimizer is given)";

  PackOptions options;
  ModelSource source;
  std::optional<int64_t> batch_size;
  std::optional<int> devices;
  std::vector<Strategy> strategies;
  // Whether --batch_size and --devices take lists. Those hold the first of these, in rising order.
  bool takes_lists = false;
  std::set<int64_t> batch_sizes;
  std::set<int64_t> device_counts;

  // Those that Paddle's files take too, in the current section.
  void AddDataFlags(Flags& flags);
  // Under their own sections. `strategy_help` is empty for a command that takes no --strategy.
  void AddModelFlags(Flags& flags, const std::string& strategy_help);
  // After parsing. `command` is for the record.
  void Settle(const Flags& flags, const std::string& command, const Strings& arguments);
  // The only one given, or else data parallelism over the devices.
  Strategy OneStrategy(int usual_devices) const;
};

DType PrecisionNamed(const std::string& text);

}  // namespace shakedown
