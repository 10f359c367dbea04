#include "tuner/check/torch_model.h"

#include "ops/registries.h"
#include "tuner/import/torch/archive.h"
#include "tuner/pack/pack.h"

namespace shakedown {

PackedModel PackTorchModel(const CheckTarget& target, const InputSizes& sizes,
                           const fs::path& folder) {
  ModelSource source{.spec = {.name = target.path.string()}, .default_learning_rate = true};
  PackOptions options;
  PackedModel packed;
  const TorchArchive archive(target.path);
  source.evaluates = !archive.ReturnsLoss();
  for (const ArchiveInput& given : archive.inputs()) {
    if (given.kind != ArchiveInput::Kind::kUser) continue;
    const std::string& input = given.name;
    const std::vector<ArchiveDimension>& dimensions = given.meta.sizes;
    const fs::path file = fs::path(target.path).replace_extension(input + ".npy");
    if (fs::exists(fs::symlink_status(file))) options.feeds[input] = file;
    const auto is_dynamic = [](const ArchiveDimension& size) { return !size.symbol.empty(); };
    if (std::ranges::none_of(dimensions, is_dynamic)) continue;
    if (sizes.shapes.contains(input)) {
      source.spec.shapes[input] = sizes.shapes.at(input);
      packed.used_flags.push_back("--shape " + input);
    } else if (sizes.batch_size && is_dynamic(dimensions.front())) {
      source.spec.batch_size = *sizes.batch_size;
      source.replaces_batch_size = true;
      packed.used_flags.emplace_back("--batch_size");
    }
  }
  const OpRegistry ops = AllOps();
  TrialDraft draft = DraftFromModel(source, options, ops);
  draft.refers_to_files = true;
  if (const std::optional<std::string> obstacle = SaveTrial(draft, folder, false, ops))
    throw Error(ErrorType::kUnimplemented, *obstacle);
  return packed;
}

}  // namespace shakedown
