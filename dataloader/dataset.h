// Reads one rank's shard of each global batch. Samples come in order unless they are shuffled, an
// incomplete last batch is dropped, and the data starts over when it ends, so the step number
// determines the batch. A file of exactly one batch may be combined with longer files, and then
// repeats.

#pragma once

#include <vector>

#include "dataloader/source.h"

namespace shakedown {

class Dataset {
 public:
  using Locate = std::function<fs::path(const std::string& file)>;

  Dataset(const DatasetSpec& spec, uint64_t seed, const Locate& locate);
  // The spec's files are inside `folder`.
  Dataset(const DatasetSpec& spec, const fs::path& folder, uint64_t seed)
      : Dataset(spec, seed, [&](const std::string& file) { return PathInside(folder, file); }) {}

  // A batch is this rank's shard of each field, one after another.
  int64_t batch_bytes() const { return batch_bytes_; }
  int64_t FieldOffset(int field) const { return fields_.at(field).offset; }
  // The number of batches before the data starts over, if it ever does.
  std::optional<int64_t> batches() const;
  // Resumes the data: step 0 then reads the batch of `step`.
  void StartAt(int64_t step) { first_step_ = step; }
  void ReadBatch(int64_t step, std::byte* batch) const;

 private:
  struct Field {
    FieldSpec spec;
    fs::path file;
    Source source;
    int64_t offset = 0;
    // Batches before it starts over; 0 for never.
    int64_t batches = 0;
    // The samples that are shuffled; 0 for none.
    int64_t shuffled = 0;
  };

  void Shuffle(int64_t batch_size);

  uint64_t seed_;
  std::vector<Field> fields_;
  int64_t batch_bytes_ = 0;
  int64_t first_step_ = 0;
};

}  // namespace shakedown
