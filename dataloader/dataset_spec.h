// Describes where each input of a program gets its data, and which shard of the global batch a rank
// reads. A spec is plain data that a context stores; only Dataset opens the files that it names.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/tensor_type.h"

namespace shakedown {

// Contexts store these by their numbers.
enum class SourceKind {
  kSynthetic,
  kNpy,
  // Flat files of little-endian token ids, with no header.
  kTokens16,
  kTokens32,
  kTokens8,
  kTokens64,
  // Token ids after llm.c's header, or in a .npy array.
  kLlmCTokens,
  kNpyTokens,
};

struct DataFile {
  SourceKind source = SourceKind::kSynthetic;
  std::string name;

  bool operator==(const DataFile&) const = default;
};

// Where one input of the program gets its data. A row is one index of the first dimension.
struct FieldSpec {
  std::string name;
  // Of the global batch.
  TensorType type;
  // The batch's rows are divided into `parts` equal contiguous shards, and this rank reads shard
  // `part`.
  int parts = 1;
  int part = 0;

  SourceKind source = SourceKind::kSynthetic;
  // Relative to the folder of the context.
  std::string file;

  // Tokens and synthetic data are streams of elements, divided into rows. Row r starts at element r
  // * (elements in a row) + shift, so a shift of 1 gives next-token labels.
  int64_t shift = 0;
  // Synthetic fields with the same stream id see the same elements.
  int64_t stream = 0;
  // Synthetic values lie in [low, high). Integers with high = 0 take the range that the op which
  // reads them allows.
  double low = 0;
  double high = 0;
  // The token files that continue the stream which `file` starts.
  std::vector<DataFile> more_files;
  // A token file holds its last token back for next-token labels, unless this is set.
  bool uses_last_token = false;

  // All of the field's files in order; none for synthetic data.
  std::vector<DataFile> Files() const;
  int64_t global_rows() const { return type.shape.empty() ? 1 : type.shape.front(); }
  int64_t row_elements() const { return type.elements() / global_rows(); }
  // The type of this rank's shard. Checks `parts` and `part`.
  TensorType LocalType() const;

  bool operator==(const FieldSpec&) const = default;
};

struct DatasetSpec {
  std::vector<FieldSpec> fields;
  // Samples in a global batch.
  int64_t batch_size = 1;
  // Synthetic data starts over after this many samples; 0 for never.
  int64_t synthetic_samples = 0;
  // Each pass takes the samples of the files in an order of its own, which follows from the seed.
  bool shuffles = false;

  bool operator==(const DatasetSpec&) const = default;
};

// Such as "x: f32[8,64], part 0 of 2, from data/x.npy".
std::string Describe(const FieldSpec& field);

}  // namespace shakedown
