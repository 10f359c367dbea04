#include "tuner/import/paddle/weights.h"

#include <algorithm>

namespace shakedown {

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
    const TensorType type{DTypeOfCode(variables[name]->dtype), variables[name]->shape};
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
