// The one declaration of each flag of RunSettings. The parsers and their help, the arguments that a
// launcher passes to each rank, and the record in a result are all made from this table.

#pragma once

#include <functional>
#include <variant>
#include <vector>
#include "tuner/format/run_settings.h"

namespace shakedown {

struct RunFlag {
  // A command offers the flags by group.
  enum class Group {
    kWindow,
    kDevice,
    kThreads,
    kExecution,
    kGpu,
    kChange,
    kRecord,
    kProgress,
    kRendezvous,
    kToken
  };
  using Member = std::variant<bool RunSettings::*, int64_t RunSettings::*, double RunSettings::*,
                              std::string RunSettings::*, RunSettings::Fetches RunSettings::*>;
  // Checks a value and stores it.
  using Reader = std::function<void(const Member&, const std::string& text, RunSettings&)>;

  Group group;
  std::string name;
  Member member;
  // For the help. Empty for a switch, which has no reader.
  std::string value_name;
  Reader read;
  std::string help;
  // Whether a result's `reproduce` holds its value, under its name.
  bool is_recorded = false;
  // "cpu" or "cuda" if it has no effect on the other device.
  std::string only_on;
};

const std::vector<RunFlag>& RunFlags();

// The flags that give a rank these settings, leaving out the defaults.
Strings ToArguments(const RunSettings& settings);

}  // namespace shakedown
