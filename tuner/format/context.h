// A trial context holds all that one rank needs to run: its programs, process groups, sharding
// specs, pipeline schedule and dataset. This header reads and writes contexts in the format of
// context.proto, which explains the fields. Serialize writes the current version, and
// ParseOurContext refuses a file that is truncated, malformed or newer. A context may come from a
// stranger, so its paths must go through the checks below.

#pragma once

#include <string>

#include <optional>
#include "base/files.h"
#include "comm/group_map.h"
#include "dataloader/dataset_spec.h"
#include "tuner/format/schedule.h"
#include "tuner/format/sharding_spec.h"

namespace shakedown {

constexpr int kContextVersion = 3;
constexpr const char* kDefaultResultFile = "result.json";

// The numbers are stored in contexts.
enum class ProgramFormat {
  // A program that Paddle saved, byte for byte, or one that a context of version 2 holds.
  kProgramDesc = 0,
  // See graph/serialization.h.
  kIr = 1,
};

// The IR's fields that a ProgramDesc cannot hold, as lists of variables. Only version 2 has any.
struct ProgramDescExtras {
  Strings on_host;
  Strings tied_copies;

  bool operator==(const ProgramDescExtras&) const = default;
};

struct TrialContext {
  std::string main_program;
  std::string startup_program;
  GroupMap groups;
  int rank = 0;
  int world_size = 1;
  std::string device;
  std::string loss_variable;
  DatasetSpec dataset;
  std::string result_file = kDefaultResultFile;
  // Only in a context of Paddle's tuner: the path that it gave, of which `result_file` is the end.
  std::string paddle_result_file;
  std::string weights;
  uint64_t seed = 0;
  ShardingSpecs shardings;
  std::string model;
  std::string strategy;
  std::string packed_with;
  Schedule schedule;
  ProgramDescExtras extras;
  int64_t parameter_count = 0;
  bool synthetic_weights = false;
  ProgramFormat program_format = ProgramFormat::kProgramDesc;
  // The groups with lower ids are the mesh's axes, which join ranks that run the same program. This
  // one joins the ranks of a pipeline. Version 2 always has five axes.
  int64_t first_pipeline_group = 5;
  std::optional<int> loss_rank;
  // Expert parallelism lays the same ranks out as a second mesh. These groups are its axes.
  Ints expert_mesh;

  // The groups that are the axes of the mesh that holds a variable. It is replicated along those
  // that its spec does not name.
  Ints MeshOf(const ShardingSpec& sharding) const;
  // The number of programs that the ranks run between them.
  int PipelineRanks() const;
  bool HasPipeline() const { return groups.contains(first_pipeline_group); }
  bool operator==(const TrialContext&) const = default;
};

std::string Serialize(const TrialContext& context);
// Version 2 is migrated. tuner/import/load_context.h also reads the contexts of other tuners.
TrialContext ParseOurContext(std::string_view bytes);

// "profile_ctx.<rank>", as in Paddle's trial folders.
std::string ContextFileName(int rank);
// How many ranks have a context in the folder, counting up from 0.
int CountContexts(const fs::path& folder);

// The data and weight files that a context reads.
std::vector<fs::path> InputFiles(const TrialContext& context, const fs::path& folder);

// Refuses those of them that are links to somewhere outside the folder.
void RequireNoLinksOut(const TrialContext& context, const fs::path& folder);
// Where a result that a context names goes. No link may take it out of the folder.
fs::path ResultInside(const fs::path& folder, const fs::path& name);

// Refuses to go on if writing any of `outputs` would replace one of `kept`.
void RequireDistinct(const std::vector<fs::path>& outputs, const std::vector<fs::path>& kept);

// The rank whose steps are shown as they end. In a pipeline only the last stage has the loss.
int ReportingRank(const TrialContext& context);

// Identifies the programs, in hexadecimal.
std::string ProgramHash(const TrialContext& context);

}  // namespace shakedown
