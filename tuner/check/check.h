#pragma once

#include "tuner/check/examination.h"

namespace shakedown {

constexpr const char* kUsualRecordFile = "shakedown-record.json";

struct CheckRequest {
  std::vector<fs::path> paths;
  CheckSettings settings;
  // Shell patterns, each for a program's whole path or a run of its parts.
  Strings skipped;
  // For each program, with all its runs.
  double deadline = 600;
  // Empty is the usual one, which need not exist.
  fs::path record_file;
  // What the caller will write afterwards, if anything.
  fs::path report_file;
};

struct CheckReport {
  std::vector<CheckOutcome> outcomes;
  // The record that was compared with or written. Empty if there is none.
  fs::path record_file;
  // Each --skip, --shape or --batch_size that applied to no program.
  Strings unused_flags;

  int64_t Count(CheckOutcome::Status status) const;
  // None failed, and not all were skipped.
  bool passed() const;
};

// Checks each program in a process of its own, and tells `announce` how it fared. Call it before
// any thread starts.
CheckReport RunCheck(const CheckRequest& request,
                     const std::function<void(const CheckOutcome&)>& announce);

}  // namespace shakedown
