#include "dataloader/dataset.h"

#include <algorithm>

namespace shakedown {

Dataset::Dataset(const DatasetSpec& spec, uint64_t seed, const Locate& locate) {
  Require(spec.batch_size >= 1, "the batch size must be positive, not {}", spec.batch_size);
  Require(spec.synthetic_samples == 0 || spec.synthetic_samples >= spec.batch_size,
          "{} synthetic samples are fewer than one batch of {}", spec.synthetic_samples,
          spec.batch_size);
  fields_.reserve(spec.fields.size());
  const Field* long_file = nullptr;
  for (const FieldSpec& field_spec : spec.fields) {
    const int64_t bytes = field_spec.LocalType().bytes();
    Within("input " + field_spec.name, [&] {
      std::vector<fs::path> paths;
      for (const DataFile& data : field_spec.Files()) paths.push_back(locate(data.name));
      // For messages.
      fs::path file = paths.empty() ? fs::path() : paths.front();
      if (paths.size() > 1) file += fmt::format(" with {} more file(s)", paths.size() - 1);
      Field& field =
          fields_.emplace_back(Field{field_spec, file, OpenSource(field_spec, paths, seed),
                                     batch_bytes_, spec.synthetic_samples / spec.batch_size});
      if (!field.source.rows) return;
      field.batches = *field.source.rows / field_spec.global_rows();
      Require(field.batches > 0, "{} holds {} sample(s), fewer than one batch of {}", file.string(),
              *field.source.rows, field_spec.global_rows());
      if (field.batches == 1) return;
      if (long_file == nullptr) long_file = &field;
      Require(field.batches == long_file->batches,
              "{} holds {} samples and {} holds {}, so they would fall out of step", file.string(),
              *field.source.rows, long_file->file.string(), *long_file->source.rows);
    });
    batch_bytes_ += RoundUp(bytes, 64);
  }
}

std::optional<int64_t> Dataset::batches() const {
  int64_t most = 0;
  for (const Field& field : fields_) most = std::max(most, field.batches);
  return most > 0 ? std::optional(most) : std::nullopt;
}

void Dataset::ReadBatch(int64_t step, std::byte* batch) const {
  step += first_step_;
  for (const Field& field : fields_) {
    const int64_t index = field.batches == 0 ? step : step % field.batches;
    const int64_t share = field.spec.global_rows() / field.spec.parts;
    field.source.read((index * field.spec.parts + field.spec.part) * share, share,
                      batch + field.offset);
  }
}

}  // namespace shakedown
