#include "tuner/check/static_check.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "tuner/check/check_target.h"
#include "tuner/import/load_context.h"
#include "tuner/trial/inspection.h"

namespace shakedown {
namespace {

// A check reads only the first batches of a corpus, which may be huge.
constexpr size_t kDataBytesHashed = 64 << 20;

// The context without the rank's place, which changes nothing in its plan.
TrialContext WithoutPlace(TrialContext context) {
  context.rank = 0;
  for (FieldSpec& field : context.dataset.fields) field.part = 0;
  for (auto& [group_id, members] : context.groups) std::ranges::fill(members, 0);
  return context;
}

class ContentHashes {
 public:
  void Add(const TrialContext& context, const fs::path& folder) {
    Mix(programs_, ProgramHash(context));
    Mix(data_, std::to_string(context.seed));
    for (const FieldSpec& field : context.dataset.fields) Mix(data_, Describe(field));
    std::vector<fs::path> files = InputFiles(context, folder);
    std::ranges::sort(files);
    for (const fs::path& file : files) {
      if (!fs::is_regular_file(file) || !hashed_.insert(file).second) continue;
      const Mapping bytes = Mapping::OfFile(file);
      const bool is_weight = !context.weights.empty() && IsWithin(file, folder / context.weights);
      is_weight ? Mix(weights_, bytes.text())
                : Mix(data_, bytes.text().substr(0, kDataBytesHashed));
    }
  }

  std::map<std::string, std::string> ByKind() const {
    const auto text = [](uint64_t hash) { return fmt::format("{:016x}", hash); };
    return {{"programs", text(programs_)}, {"weights", text(weights_)}, {"data", text(data_)}};
  }

 private:
  static void Mix(uint64_t& hash, std::string_view bytes) {
    hash = XXH64(bytes.data(), bytes.size(), hash);
  }

  uint64_t programs_ = 0;
  uint64_t weights_ = 0;
  uint64_t data_ = 0;
  std::set<fs::path> hashed_;
};

void RequireOfOneRun(const TrialContext& first, const TrialContext& other, int rank) {
  Require(other.rank == rank, "{} is the context of rank {}", ContextFileName(rank), other.rank);
  Require(other.world_size == first.world_size && other.seed == first.seed &&
              other.packed_with == first.packed_with,
          "ranks 0 and {} are not of one run: they were not packed together", rank);
}

Inspection InspectOrThrow(const fs::path& context_file, const RunSettings& settings) {
  Inspection inspection = Inspect(context_file, settings);
  if (inspection.obstacle) throw Error(*inspection.obstacle);
  return inspection;
}

// The figures are those of the program as it is stored, since a change in our fusion or packing is
// no growth of the user's program. The limit applies to the step that runs.
Inspection InspectRunnable(const fs::path& context_file, RunSettings settings) {
  if (settings.memory_limit > 0) {
    const MemoryBreakdown memory = InspectOrThrow(context_file, settings).memory.value();
    if (memory.total > settings.memory_limit) {
      Fail(ErrorType::kResourceExhausted, "the trial needs {}, but --memory_limit is {}",
           Describe(memory), FormatBytes(settings.memory_limit));
    }
  }
  settings.no_fusion = true;
  return InspectOrThrow(context_file, settings);
}

void AddRank(const Inspection& rank, StaticFindings& found) {
  PlanFigures& plan = found.observation.plan;
  if (plan.ranks++ == 0) found.outputs = rank.outputs;
  std::erase_if(found.outputs, [&](const std::string& name) {
    return std::ranges::count(rank.outputs, name) == 0 || name == rank.context.loss_variable;
  });
  const MemoryBreakdown& memory = rank.memory.value();
  plan.memory_bytes = std::max(plan.memory_bytes, memory.parameters + memory.other_state +
                                                      memory.live_temporaries + memory.on_host);
  plan.flops += rank.flops;
  plan.collective_bytes += rank.collective_bytes;
  found.made_for_gpu |= rank.context.device == "cuda";
  found.synthetic_weights |= rank.synthetic_weights;
  found.synthetic_inputs |= std::ranges::count(rank.context.dataset.fields, SourceKind::kSynthetic,
                                               &FieldSpec::source) > 0;
}

}  // namespace

StaticFindings CheckStatically(const SavedTrial& trial, const RunSettings& settings) {
  const TrialContext first = LoadContext(trial.contexts.front());
  StaticFindings found;
  ContentHashes hashes;
  std::vector<RankCalls> ranks;
  // The ranks of a stage are neighbours, and are planned once.
  TrialContext planned;
  Inspection inspection;
  for (int rank = 0; rank < std::ssize(trial.contexts); ++rank) {
    const TrialContext context = LoadContext(trial.contexts[rank]);
    RequireOfOneRun(first, context, rank);
    if (TrialContext placeless = WithoutPlace(context); rank == 0 || placeless != planned) {
      const auto inspect = [&] { return InspectRunnable(trial.contexts[rank], settings); };
      inspection =
          first.world_size == 1 ? inspect() : Within(fmt::format("rank {}", rank), inspect);
      planned = std::move(placeless);
      hashes.Add(context, trial.folder);
    }
    AddRank(inspection, found);
    ranks.push_back({context.groups, inspection.collectives});
  }
  MatchCollectives(ranks);
  found.observation.hashes = hashes.ByKind();
  if (found.synthetic_weights) found.observation.hashes["weights"] = kSyntheticWeights;
  return found;
}

}  // namespace shakedown
