#pragma once

#include "tuner/check/comparison.h"
#include "tuner/check/paddle_model.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

// How each program is to be checked.
struct CheckSettings {
  RunSettings run;
  // Where the record has the program, its timing window replaces the one in `run`.
  bool takes_recorded_window = true;
  InputSizes sizes;
  Tolerances tolerances;
  bool only_static = false;
  // Measures for a new record, and compares with none.
  bool records = false;
  bool requires_record = false;
};

// How one program fared.
struct CheckOutcome {
  enum class Status {
    kPassed,      // as on record
    kRecorded,    // it is on record now
    kUnrecorded,  // it works, but there is nothing to compare it with
    kSkipped,
    kFailed,
  };

  std::string name;
  Status status = Status::kFailed;
  // Empty also for a program that works, but differs from its record.
  std::optional<ErrorType> error_type;
  // Why it failed, was skipped, or has no record.
  Strings reasons;
  Strings notes;
  std::optional<Observation> observed;
  double seconds = 0;
  // See PackedModel.
  Strings used_flags;
  // Empty if it did not run.
  std::string device;

  void SetFailure(const Error& error);
};

// Plans and runs one program, from this process and writing only in `scratch`. `recorded` may be
// null. A failure is returned, not thrown.
CheckOutcome Examine(const CheckTarget& target, const Observation* recorded,
                     const CheckSettings& settings, const fs::path& scratch);

// For passing between processes, not for keeping.
std::string Serialize(const CheckOutcome& outcome);
CheckOutcome ParseCheckOutcome(std::string_view bytes);

}  // namespace shakedown
