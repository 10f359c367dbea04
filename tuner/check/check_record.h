#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace shakedown {

constexpr int kCheckRecordVersion = 1;

// A few numbers that stand in for an output.
struct OutputSummary {
  // Such as "f32[1,10]".
  std::string type;
  // All the elements of a small output, and evenly spaced ones of a large one.
  std::vector<double> samples;
  // Only of a large one: its norm, and then its dot products with fixed random vectors.
  std::vector<double> digest;
};

// What a run computed.
struct Answers {
  std::vector<double> losses;
  // Of the last step.
  std::map<std::string, OutputSummary> outputs;
};

// What follows from the programs alone, and so is the same on every machine.
struct PlanFigures {
  int ranks = 0;
  // Of the rank that needs the most, with what it offloads, and without the kernels' workspace.
  int64_t memory_bytes = 0;
  // These two are of one step, over all ranks.
  double flops = 0;
  int64_t collective_bytes = 0;
};

constexpr int kFusionVersion = 1;

struct RunFigures {
  int64_t profile_start_step = 0;
  int64_t profile_end_step = 0;
  Answers answers;
  // The device, and the threads and flags that bear on the next two.
  std::string machine;
  int64_t peak_bytes = 0;
  double step_seconds = 0;
  // Counts the changes to our fusion, each of which changes the arena. Release 0.1 has 0.
  int fusion_version = kFusionVersion;
};

// In place of their hash.
constexpr const char* kSyntheticWeights = "synthetic";

// What `check` learns of one program.
struct Observation {
  // Of its "programs", "weights" and "data".
  std::map<std::string, std::string> hashes;
  PlanFigures plan;
  // Empty if it was only planned.
  std::optional<RunFigures> run;
};

// By the program's path from the record's folder.
using CheckRecord = std::map<std::string, Observation>;

// With backslash escapes for what a line, JSON or XML cannot hold: control characters, and bytes
// that are not UTF-8. A record's names are spelled so.
std::string Printable(std::string_view text);

std::string ToJson(const Observation& observation);
Observation ParseObservation(std::string_view json);
// Sorted, with a line for each number.
std::string ToJson(const CheckRecord& record);
// Errors name the file.
CheckRecord LoadCheckRecord(const fs::path& file);

}  // namespace shakedown
