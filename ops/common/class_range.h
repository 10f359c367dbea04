// Locates this rank's shard of the vocabulary, for vocabulary-parallel embeddings and
// cross-entropy. The shards are contiguous and equal in size, so the last ones may end in padding.

#pragma once

#include <algorithm>

#include "comm/process_group.h"
#include "runtime/kernel.h"

namespace shakedown {

// The rows of an embedding table, or the columns of the logits, that this rank holds. With the
// attributes `split_ring` and `classes`, that many classes are sharded over that process group.
// Without them the rank holds all classes. Paddle's c_embedding gives `start_index` instead and,
// where it is known, `vocab_size`.
struct ClassRange {
  int64_t first = 0;
  // Without the padding.
  int64_t count = 0;
  // The number of classes over all ranks.
  int64_t classes = 0;

  static Attributes Defaults() { return {{"split_ring", -1}, {"classes", 0}}; }

  // `held` includes the padding.
  static int64_t Classes(const OpView& op, int64_t held) {
    if (op.attributes().contains("vocab_size")) {
      return op.Int("vocab_size") > 0 ? op.Int("vocab_size") : kMaxElements;
    }
    if (!op.attributes().contains("classes")) return held;
    Require(op.Int("classes") >= 0, "classes must not be negative");
    return op.Int("classes") > 0 ? op.Int("classes") : held;
  }

  static ClassRange Of(const Binding& op, int64_t held) {
    const int64_t group_id = op.attributes().contains("split_ring") ? op.Int("split_ring") : -1;
    const int64_t start = op.attributes().contains("start_index") ? op.Int("start_index") : 0;
    const int64_t first =
        group_id < 0 ? start : op.resources().Get<ProcessGroup>(group_id).index() * held;
    const int64_t classes = Classes(op, held);
    return {first, std::clamp<int64_t>(classes - first, 0, held), classes};
  }

  // The position of `id` in this rank's shard, or -1 if another rank has it.
  constexpr int64_t Local(int64_t id) const {
    return id >= first && id < first + count ? id - first : -1;
  }
};

}  // namespace shakedown
