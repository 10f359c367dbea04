#include "tuner/import/paddle/weights.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/builder.h"

namespace shakedown {
namespace {

using Variables = std::map<std::string, const VarDesc*>;

Variables PersistableTensors(const ProgramDesc& program) {
  Variables variables;
  for (const BlockDesc& block : program.blocks) {
    for (const VarDesc& var : block.vars) {
      if (var.persistable && var.dtype) variables.emplace(var.name, &var);
    }
  }
  return variables;
}

// Keeps activations near unit size: matrices are [in, out], and filters [out, in, height, width].
std::pair<double, double> UsualRange(const Shape& shape) {
  if (shape.size() < 2) return {-0.1, 0.1};
  const int64_t inputs = shape.size() == 2 ? shape[0] : Elements(shape) / shape[0];
  const double bound = std::sqrt(3 / static_cast<double>(inputs));
  return {-bound, bound};
}

}  // namespace

SavedWeights::SavedWeights(const fs::path& path, const ProgramDesc& program, bool may_hold_none) {
  Variables variables = PersistableTensors(program);
  if (fs::is_directory(path)) {
    for (const auto& [name, var] : variables) {
      const fs::path file = PathInside(path, name);
      // A link whose target is gone is an error, not a variable without a file.
      if (!fs::exists(fs::symlink_status(file))) continue;
      const std::vector<WeightRecord> records = Open(file);
      Require(records.size() == 1, "{} holds {} tensors, not one", file.string(), records.size());
      records_[name] = records.front();
    }
    if (records_.empty() && !variables.empty() && !may_hold_none) {
      Fail(ErrorType::kNotFound, "{} holds no file named after a variable, such as {}",
           path.string(), variables.begin()->first);
    }
  } else {
    const std::vector<WeightRecord> records = Open(path);
    const size_t persistable = variables.size();
    if (records.size() != persistable) {
      std::erase_if(variables, [](const auto& entry) { return !entry.second->is_parameter; });
    }
    Require(records.size() == variables.size() && (!records.empty() || persistable == 0),
            "{} holds {} tensor(s), but the program has {} persistable variable(s)", path.string(),
            records.size(), persistable);
    auto record = records.begin();
    for (const auto& [name, var] : variables) records_[name] = *record++;
  }

  for (const auto& [name, record] : records_) {
    const TensorType declared{DTypeOfCode(variables[name]->dtype.value()), variables[name]->dims};
    const bool dynamic = std::ranges::count(declared.shape, -1) > 0;
    Require(dynamic || declared.Holds(record.type), "{} has {} as {}, but the program declares {}",
            path.string(), name, ToString(record.type), ToString(declared));
  }
}

std::vector<WeightRecord> SavedWeights::Open(const fs::path& file) {
  const Mapping& mapping = files_.emplace_back(Mapping::OfFile(file));
  return Within(file.string(), [&] { return ParseWeights(mapping.text()); });
}

Program SyntheticStartup(const Program& main, const OpRegistry& registry) {
  std::unordered_map<ValueId, std::pair<double, double>> typical;
  ForEachOp(main.ops, [&](const Op& op) {
    for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
      const auto& range = op.def->inputs[slot].typical;
      if (range && !op.inputs[slot].empty()) typical.emplace(op.inputs[slot].front(), *range);
    }
  });

  Builder builder(registry);
  for (const State& state : main.state) {
    if (state.in == kNoValue) continue;
    const TensorType& type = main.type(state.in);
    Attributes attributes = {{"shape", type.shape}, {"dtype", Code(type.dtype)}};
    if (IsFloat(type.dtype)) {
      const auto [low, high] = typical.try_emplace(state.in, UsualRange(type.shape)).first->second;
      attributes.insert({{"min", low}, {"max", high}});
    }
    builder.Store(state.name, builder.Emit(IsFloat(type.dtype) ? "uniform_random" : "fill_constant",
                                           {}, attributes));
  }
  return std::move(builder).Finish();
}

}  // namespace shakedown
