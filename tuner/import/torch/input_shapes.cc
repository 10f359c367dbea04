#include "tuner/import/torch/input_shapes.h"

#include <algorithm>

#include "tuner/import/torch/shape_guards.h"

namespace shakedown {
namespace {

class SymbolSizes {
 public:
  explicit SymbolSizes(const TorchArchive& archive) : archive_(archive) {}

  void Set(const ArchiveInput& input, size_t dim, int64_t size, std::string_view flag) {
    const ArchiveDimension& exported = input.meta.sizes[dim];
    Require(!exported.symbol.empty() || exported.size == size,
            "{} asks for {} in dimension {} of {}, which was exported with the fixed size {}; "
            "export it "
            "with dynamic_shapes, and an example whose size there is at least 2",
            flag, size, dim, input.name, exported.size);
    if (exported.symbol.empty()) return;
    const auto [least, most] = archive_.RangeOf(exported.symbol);
    Require(size >= least && size <= most,
            "{} asks for {} in dimension {} of {}, which was exported for sizes from {}{}", flag,
            size, dim, input.name, least, most == INT64_MAX ? "" : fmt::format(" to {}", most));
    const int64_t given = sizes_.try_emplace(exported.symbol, size).first->second;
    Require(given == size,
            "{} asks for {} in dimension {} of {}, which must equal another that is given as {}",
            flag, size, dim, input.name, given);
  }

  // Sets this dimension of each input where it is dynamic and the example has the first such size.
  void SetAlike(const std::vector<ArchiveInput>& inputs, size_t dim, int64_t size,
                std::string_view flag) {
    std::vector<const ArchiveInput*> having;
    for (const ArchiveInput& input : inputs) {
      if (input.meta.sizes.size() > dim) having.push_back(&input);
    }
    Require(!having.empty(), "{} does not apply, since no input has a dimension {}", flag, dim);
    const auto is_dynamic = [&](const ArchiveInput* input) {
      return !input->meta.sizes[dim].symbol.empty();
    };
    const auto first = std::ranges::find_if(having, is_dynamic);
    if (first == having.end()) return Set(*having[0], dim, size, flag);
    for (const ArchiveInput* const input : having) {
      if (is_dynamic(input) && input->meta.sizes[dim].size == (*first)->meta.sizes[dim].size)
        Set(*input, dim, size, flag);
    }
  }

  int64_t Of(const ArchiveDimension& exported) const {
    return sizes_.contains(exported.symbol) ? sizes_.at(exported.symbol) : exported.size;
  }

 private:
  const TorchArchive& archive_;
  std::map<std::string, int64_t> sizes_;
};

}  // namespace

std::map<std::string, Shape> InputShapes(const TorchArchive& archive, const ArchiveSizes& sizes) {
  std::vector<ArchiveInput> inputs = archive.inputs();
  std::erase_if(inputs,
                [](const ArchiveInput& input) { return input.kind != ArchiveInput::Kind::kUser; });
  Strings names;
  for (const ArchiveInput& input : inputs) names.push_back(input.name);
  SymbolSizes symbols(archive);
  for (const auto& [name, shape] : sizes.shapes) {
    const auto input = std::ranges::find(inputs, name, &ArchiveInput::name);
    Require(input != inputs.end(), "--shape names {}, and the archive's inputs are {}", name,
            Join(names));
    Require(shape.size() == input->meta.sizes.size(),
            "--shape gives {} the shape {}, and it was exported as {}", name, ToString(shape),
            ToString(input->meta.shape()));
    for (size_t dim = 0; dim < shape.size(); ++dim) symbols.Set(*input, dim, shape[dim], "--shape");
  }
  if (sizes.batch_size) symbols.SetAlike(inputs, 0, *sizes.batch_size, "--batch_size");
  if (sizes.seq_len) symbols.SetAlike(inputs, 1, *sizes.seq_len, "--seq_len");
  std::map<std::string, Shape> shapes;
  for (const ArchiveInput& input : inputs) {
    Shape& shape = shapes[input.name];
    for (const ArchiveDimension& exported : input.meta.sizes) shape.push_back(symbols.Of(exported));
  }
  const auto is_as_exported = [&](const ArchiveInput& input) {
    return shapes[input.name] == input.meta.shape();
  };
  if (std::ranges::all_of(inputs, is_as_exported)) return shapes;
  for (const std::string& guard : archive.guards()) {
    const std::optional<bool> holds = GuardHolds(guard, shapes);
    Require(holds.value_or(false),
            "its graph is right only where {}, which {} at these sizes; export it at the sizes "
            "that you want",
            guard, holds ? "does not hold" : "cannot be checked");
  }
  return shapes;
}

}  // namespace shakedown
