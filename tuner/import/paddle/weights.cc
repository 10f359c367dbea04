#include "tuner/import/paddle/weights.h"

#include "tuner/import/paddle/pickle.h"
#include "tuner/import/paddle/pickled_weights.h"

#include <algorithm>

namespace shakedown {

namespace {

// PaddleSlim saves quantized weights in int8, and leaves their variables declared as fp32.
WeightRecord AsFloats(const WeightRecord& levels, std::string& bytes) {
  for (const std::byte level : levels.data) {
    const auto number = static_cast<float>(std::to_integer<int8_t>(level));
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }
  return {{DType::kFloat32, levels.type.shape}, std::as_bytes(std::span(bytes)), true};
}

}  // namespace

bool IsPickleFile(const fs::path& file) {
  return fs::is_regular_file(file) && LooksLikePickle(Mapping::OfFile(file).text());
}

fs::path OptimizerStateBeside(const fs::path& params) {
  const fs::path state = fs::path(params).replace_extension(".pdopt");
  return state != params && fs::exists(fs::symlink_status(state)) ? state : fs::path();
}

void SavedWeights::OpenPickle(const fs::path& file) {
  const Mapping& mapping = files_.emplace_back(Mapping::OfFile(file));
  records_.merge(
      Within(file.string(), [&] { return ParsePickledWeights(mapping.text(), copies_); }));
}

SavedWeights::SavedWeights(const fs::path& path, const std::vector<DeclaredVariable>& declared,
                           bool may_hold_none) {
  std::map<std::string, const DeclaredVariable*> variables;
  for (const DeclaredVariable& variable : declared) variables.emplace(variable.name, &variable);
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
  } else if (IsPickleFile(path)) {
    OpenPickle(path);
    if (const fs::path state = OptimizerStateBeside(path); !state.empty()) OpenPickle(state);
    const std::string example = records_.empty() ? "no array" : records_.begin()->first;
    std::erase_if(records_, [&](const auto& record) { return !variables.contains(record.first); });
    if (records_.empty() && !variables.empty() && !may_hold_none) {
      Fail(ErrorType::kNotFound, "{} holds none of the program's variables, such as {}; it has {}",
           path.string(), variables.begin()->first, example);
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

  for (auto& [name, record] : records_) {
    const TensorType type{DTypeOfCode(variables[name]->dtype), variables[name]->shape};
    if (record.type.dtype == DType::kInt8 && type.dtype == DType::kFloat32)
      record = AsFloats(record, copies_.emplace_back());
    // It also saves a vector of scales as one row.
    if (type.rank() == 1 && record.type.shape == Shape{1, type.shape[0]})
      record.type.shape = type.shape;
    const bool dynamic = std::ranges::count(type.shape, -1) > 0;
    Require(dynamic || type.Holds(record.type), "{} has {} as {}, but the program declares {}",
            path.string(), name, ToString(record.type), ToString(type));
  }
}

std::vector<WeightRecord> SavedWeights::Open(const fs::path& file) {
  const Mapping& mapping = files_.emplace_back(Mapping::OfFile(file));
  return Within(file.string(), [&] { return ParseWeights(mapping.text()); });
}

}  // namespace shakedown
