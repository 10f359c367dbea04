#include "tuner/import/paddle/paddle_context.h"

#include <algorithm>
#include <set>

#include "tuner/import/paddle/pickle.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {
namespace {

// A pickle can name one long list or string many times over, so what we copy from it is bounded.
constexpr size_t kMaxGroupMembers = 1 << 22;
constexpr size_t kMaxNameBytes = 4096;

// Reads an entry or attribute with `read`, and names it in any error.
template <typename Read>
auto ReadKey(const PickleValue& holder, std::string_view name, const Read& read) {
  const std::optional<PickleValue> value = holder.Find(name);
  if (!value) Fail(ErrorType::kInvalidArgument, "{} is missing", name);
  return Within(name, [&] { return std::invoke(read, *value); });
}

int RankIn(const PickleValue& value) {
  const int64_t number = value.Integer();
  Require(number >= 0 && number <= kMaxRanks, "{} is not between 0 and {}", number, kMaxRanks);
  return static_cast<int>(number);
}

std::vector<int> RanksIn(const PickleValue& list) {
  std::vector<int> ranks;
  for (const PickleValue& rank : list.Elements()) ranks.push_back(RankIn(rank));
  return ranks;
}

std::string NameIn(const PickleValue& value) {
  Require(value.Text().size() <= kMaxNameBytes, "a name is past the limit of {} bytes",
          kMaxNameBytes);
  return std::string(value.Text());
}

GroupMap GroupsIn(const PickleValue& dict) {
  GroupMap groups;
  const std::span<const PickleValue> entries = dict.Entries();
  size_t members = 0;
  for (size_t i = 0; i < entries.size(); i += 2) {
    members += entries[i + 1].Elements().size();
    Require(members <= kMaxGroupMembers, "the groups are past the limit of {} members in all",
            kMaxGroupMembers);
    groups[entries[i].Integer()] = RanksIn(entries[i + 1]);
  }
  return groups;
}

std::set<std::string_view> NamesUsed(const ProgramDesc& program, OpDesc::Slots OpDesc::*side) {
  std::set<std::string_view> used;
  for (const OpDesc* op : ReachableOps(program)) {
    for (const auto& [slot, names] : op->*side) used.insert(names.begin(), names.end());
  }
  return used;
}

// The program declares this rank's share. The dataset's batch size would be wrong for it under
// gradient merge, where a step takes a fraction of a batch.
TensorType GlobalType(const VarDesc& feed, int parts, const PickleValue& dataset) {
  Require(feed.dtype.has_value(), "input {} is not a dense tensor", feed.name);
  TensorType type{DTypeOfCode(feed.dtype.value_or(0)), feed.dims};
  if (type.shape.empty()) return type;
  int64_t& rows = type.shape.front();
  rows = rows < 0 ? ReadKey(dataset, "batch_size", &PickleValue::Integer)
                  : Elements(Shape{rows, parts});
  Require(std::ranges::min(type.shape) >= 0,
          "input {} has the dynamic shape {}, and the data that would settle it is not in the file",
          feed.name, ToString(feed.dims));
  return type;
}

DatasetSpec DatasetIn(const PickleValue& dataset, const ProgramDesc& main) {
  const auto names = ReadKey(dataset, "input_names", &PickleValue::Elements);
  const std::vector<int> parts = ReadKey(dataset, "dp_world_size", RanksIn);
  const std::vector<int> part = ReadKey(dataset, "dp_rank", RanksIn);
  Require(parts.size() == names.size() && part.size() == names.size(),
          "it has {} input_names, but {} of dp_world_size and {} of dp_rank", names.size(),
          parts.size(), part.size());

  // A stage of a pipeline declares the inputs of the other stages too.
  const std::set<std::string_view> read = NamesUsed(main, &OpDesc::inputs);
  std::map<std::string_view, const VarDesc*> unclaimed;
  for (const VarDesc& variable : main.blocks.front().vars) {
    if (read.contains(variable.name)) unclaimed[variable.name] = &variable;
  }
  DatasetSpec spec;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto feed = unclaimed.extract(names[i].Text());
    if (!feed) continue;
    spec.fields.push_back({.name = feed.mapped()->name,
                           .type = GlobalType(*feed.mapped(), parts[i], dataset),
                           .parts = parts[i],
                           .part = part[i],
                           .stream = static_cast<int64_t>(i)});
  }
  const std::optional<PickleValue> stated = dataset.Find("batch_size");
  if (!spec.fields.empty()) {
    spec.batch_size = spec.fields.front().global_rows();
  } else if (stated && stated->kind == PickleValue::Kind::kInteger) {
    spec.batch_size = stated->Integer();
  }
  return spec;
}

}  // namespace

TrialContext ParsePaddleContext(std::string_view bytes) {
  const Pickle pickle(bytes);
  const PickleValue& saved = pickle.root();
  Require(saved.kind == PickleValue::Kind::kDict && saved.Find("main_program_decs"),
          "this Python pickle is not a context of Paddle's tuner, which is a dict with "
          "main_program_decs");
  TrialContext context{.groups = ReadKey(saved, "group_map", GroupsIn),
                       .loss_variable = ReadKey(saved, "loss_var_name", NameIn),
                       .paddle_result_file = ReadKey(saved, "result_filename", NameIn),
                       .model = "a program from Paddle's tuner",
                       .packed_with = "Paddle's tuner"};
  context.result_file = fs::path(context.paddle_result_file).filename();
  Require(!context.result_file.empty(), "result_filename names no file");
  ReadKey(saved, "distributed_env", [&](const PickleValue& environment) {
    context.rank = ReadKey(environment, "_rank", RankIn);
    context.world_size = ReadKey(environment, "_world_size", RankIn);
    // A build of Paddle for the CPU leaves it out.
    if (environment.Find("_device_id")) context.device = "cuda";
  });
  context.strategy = context.world_size == 1 ? "dp=1" : fmt::format("{} ranks", context.world_size);

  const ProgramDesc main = ReadKey(saved, "main_program_decs", [&](const PickleValue& program) {
    ProgramDesc parsed = ParseProgramDesc(program.Bytes());
    context.main_program = program.Bytes();
    return parsed;
  });
  context.startup_program = ReadKey(saved, "startup_program_decs", &PickleValue::Bytes);
  context.dataset = ReadKey(saved, "dataset",
                            [&](const PickleValue& dataset) { return DatasetIn(dataset, main); });
  // Only the last stage of a pipeline computes the loss.
  if (context.world_size > 1 && !NamesUsed(main, &OpDesc::outputs).contains(context.loss_variable))
    context.loss_variable.clear();
  return context;
}

}  // namespace shakedown
