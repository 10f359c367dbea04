// Gives the attributes and tensor layouts of scaled_dot_product_attention and of its gradient one
// form, which the kernels of both devices share.

#pragma once

#include <algorithm>

#include "runtime/kernel.h"

namespace shakedown {

// The positions [begin, end).
struct PositionRange {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
};

// A GPU's gradient recomputes the weights from LogSumExp, which would lose the row's sum beside a
// score such as -1e9. There, and in ring attention, a finite masked score is therefore raised to
// this.
constexpr float kLowestMaskedScore = -32768;
// In ring attention, the LogSumExp of a query that sees none of a block's keys.
constexpr float kLogSumExpOfNoKeys = -0x1p100F;

struct AttentionShape {
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t width = 0;
  // The elements from one position to the next in Q, and in K and V. Their gradients lie alike.
  int64_t query_stride = 0;
  int64_t key_stride = 0;
  // Under context parallelism: where the queries and the keys start in the whole sequence, and how
  // many keys that has. Mask, FirstQuery, EndQuery and Scores@GRAD cover all of those.
  int64_t query_start = 0;
  int64_t key_start = 0;
  int64_t all_keys = 0;
  // Query i sees at most the keys from i - keys_before to i + keys_after.
  int64_t keys_before = 0;
  int64_t keys_after = 0;
  // Of Mask, along the batch, the heads and the queries. It is 0 where the mask is broadcast.
  int64_t mask_strides[3] = {};
  float scale = 0;
  float softcap = 0;
  float dropout = 0;
  // Q holds the heads of K and of V after its own.
  bool packed = false;

  // The keys are one block of ring attention.
  bool in_ring = false;

  // `position` is the rank's in the context-parallel group.
  static AttentionShape Of(const OpView& op, int64_t position = 0);
  static AttentionShape OfRank(const Binding& op);

  // How many heads of queries share a head of keys and values.
  constexpr int64_t group() const { return heads / key_heads; }
  constexpr int64_t out_stride() const { return heads * width; }

  // The keys that the causal mask and the window let any of these queries see, and the reverse.
  constexpr PositionRange KeysSeenBy(PositionRange some) const {
    return Clipped(some.begin - keys_before, some.end + keys_after, keys);
  }
  constexpr PositionRange QueriesThatSee(PositionRange some) const {
    return Clipped(some.begin - keys_after, some.end + keys_before, queries);
  }
  static constexpr PositionRange Clipped(int64_t begin, int64_t end, int64_t size) {
    const int64_t first = std::min(std::max(begin, int64_t{0}), size);
    return {first, std::min(std::max(end, first), size)};
  }
  constexpr bool LeavesQueriesWithNoKey() const {
    return QueriesThatSee({0, keys}).size() < queries;
  }
  constexpr float log_sum_exp_of_no_keys() const { return in_ring ? kLogSumExpOfNoKeys : 0; }
  // The index of a query's first draw, given the query's index in the global LogSumExp. The mask is
  // the one that the dropout op would draw for the global tensor [batch, heads, queries, keys].
  constexpr int64_t FirstDraw(int64_t row) const {
    return (row + query_start) * all_keys + key_start;
  }
  // Where a query's row starts in Mask. `head` is counted over the batch.
  constexpr int64_t MaskRow(int64_t head, int64_t query) const {
    return head / heads * mask_strides[0] + head % heads * mask_strides[1] +
           query * mask_strides[2];
  }
};

// Outside ring attention, only with one of these can a query be left with no key to see.
inline bool HasMaskTensors(const OpView& op) {
  return op.Has("Mask") || op.Has("FirstQuery") || op.Has("EndQuery");
}

// The addresses of an attention op's tensors; null for those that it does not have. Those that
// cover all keys point to the first of this op's.
template <typename T>
struct AttentionTensors {
  AttentionTensors(const Binding& op, const AttentionShape& shape)
      : out(op.Data<T>("Out")), dout(op.Data<T>("Out@GRAD")), log_sum_exp(op.Data("LogSumExp")) {
    const auto at_first_key = [&](auto* data) {
      return data == nullptr ? data : data + shape.key_start;
    };
    mask = at_first_key(op.Data("Mask"));
    dscores = at_first_key(op.Data("Scores@GRAD"));
    first_query = at_first_key(op.Data<int32_t>("FirstQuery"));
    end_query = at_first_key(op.Data<int32_t>("EndQuery"));
    const auto find = [&](const char* slot, T* packed, int64_t first_head) {
      return shape.packed && packed != nullptr ? packed + first_head * shape.width
                                               : op.Data<T>(slot);
    };
    q = op.Data<T>("Q");
    k = find("K", q, shape.heads);
    v = find("V", q, shape.heads + shape.key_heads);
    dq = op.Data<T>("Q@GRAD");
    dk = find("K@GRAD", dq, shape.heads);
    dv = find("V@GRAD", dq, shape.heads + shape.key_heads);
  }

  constexpr bool has_query_ranges() const { return first_query != nullptr || end_query != nullptr; }
  // Whether FirstQuery and EndQuery let any of these queries see a key, counted over the batch.
  constexpr bool AnySees(PositionRange queries, int64_t key) const {
    return (first_query == nullptr || queries.end > first_query[key]) &&
           (end_query == nullptr || queries.begin < end_query[key]);
  }

  T *q, *k, *v, *dq, *dk, *dv, *out, *dout;
  float *log_sum_exp, *mask, *dscores;
  const int32_t *first_query, *end_query;
};

}  // namespace shakedown
