#include "dataloader/dataset.h"

#include <algorithm>

#include <bit>

#include "runtime/random.h"

namespace shakedown {
namespace {

// No random op and no synthetic stream has this id.
constexpr int64_t kShuffleId = -2;

// A permutation of [0, count) that needs no table: a Feistel network on the next power of four,
// applied until its result is in range.
int64_t ShuffledIndex(RandomKey key, int64_t index, int64_t count) {
  constexpr uint32_t kRounds = 6;
  const auto half = static_cast<int>(std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const int64_t mask = (int64_t{1} << half) - 1;
  do {
    for (uint32_t round = 0; round < kRounds; ++round) {
      const int64_t low = index & mask;
      const int64_t mixed = Threefry(key, {static_cast<uint32_t>(low), round}).first & mask;
      index = low << half | ((index >> half) ^ mixed);
    }
  } while (index >= count);
  return index;
}

}  // namespace

Dataset::Dataset(const DatasetSpec& spec, uint64_t seed, const Locate& locate) : seed_(seed) {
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
  if (spec.shuffles) Shuffle(spec.batch_size);
}

// All files get the same order. The samples past the last whole batch take part, so each pass drops
// other ones.
void Dataset::Shuffle(int64_t batch_size) {
  std::vector<Field*> moving;
  int64_t samples = INT64_MAX;
  for (Field& field : fields_) {
    if (!field.source.rows || field.batches != batches()) continue;
    // One batch holds the same samples in any order.
    if (field.batches == 1) return;
    Require(field.spec.global_rows() == batch_size,
            "input {} has no row for each sample, so it cannot be shuffled", field.spec.name);
    samples = std::min(samples, field.source.rows.value_or(0));
    moving.push_back(&field);
  }
  for (Field* const field : moving) field->shuffled = samples;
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
    const int64_t first = (index * field.spec.parts + field.spec.part) * share;
    if (field.shuffled == 0) {
      field.source.read(first, share, batch + field.offset);
      continue;
    }
    const RandomKey key = MakeRandomKey(seed_, kShuffleId, step / field.batches);
    const int64_t row_bytes = field.spec.row_elements() * SizeOf(field.spec.type.dtype);
    for (int64_t row = 0; row < share; ++row) {
      field.source.read(ShuffledIndex(key, first + row, field.shuffled), 1,
                        batch + field.offset + row * row_bytes);
    }
  }
}

}  // namespace shakedown
