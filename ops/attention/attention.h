// Gives the attributes and tensor layouts of scaled_dot_product_attention and of its gradient one
// form, which the kernels of both devices share.

#pragma once

#include <algorithm>

#include "graph/op_view.h"

namespace shakedown {

// The positions [begin, end).
struct PositionRange {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
};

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
  // A query sees at most this many keys before its own position, and this many after it.
  int64_t keys_before = 0;
  int64_t keys_after = 0;
  // Of Mask, along the batch, the heads and the queries. It is 0 where the mask is broadcast.
  int64_t mask_strides[3] = {};
  float scale = 0;
  float softcap = 0;
  float dropout = 0;
  // Q holds the heads of K and of V after its own.
  bool packed = false;

  static AttentionShape Of(const OpView& op);

  // How many heads of queries share a head of keys and values.
  constexpr int64_t group() const { return heads / key_heads; }
  constexpr int64_t out_stride() const { return heads * width; }

  // The keys that the causal mask and the window let any of these queries see, and the reverse.
  constexpr PositionRange KeysSeenBy(PositionRange some) const {
    return {std::max(some.begin - keys_before, int64_t{0}), std::min(some.end + keys_after, keys)};
  }
  constexpr PositionRange QueriesThatSee(PositionRange some) const {
    return {std::max(some.begin - keys_after, int64_t{0}),
            std::min(some.end + keys_before, queries)};
  }
  // Where a query's row starts in Mask. `head` is counted over the batch.
  constexpr int64_t MaskRow(int64_t head, int64_t query) const {
    return head / heads * mask_strides[0] + head % heads * mask_strides[1] +
           query * mask_strides[2];
  }
};

// Only with one of these can a query be left with no key to see.
inline bool HasMaskTensors(const OpView& op) {
  return op.Has("Mask") || op.Has("FirstQuery") || op.Has("EndQuery");
}

// The addresses of an attention op's tensors; null for those that it does not have.
template <typename T>
struct AttentionTensors {
  template <typename Binding>
  AttentionTensors(const Binding& op, const AttentionShape& shape)
      : out(op.template Data<T>("Out")),
        dout(op.template Data<T>("Out@GRAD")),
        log_sum_exp(op.Data("LogSumExp")),
        mask(op.Data("Mask")),
        dscores(op.Data("Scores@GRAD")),
        first_query(op.template Data<int32_t>("FirstQuery")),
        end_query(op.template Data<int32_t>("EndQuery")) {
    const auto find = [&](const char* slot, T* packed, int64_t first_head) {
      return shape.packed && packed != nullptr ? packed + first_head * shape.width
                                               : op.template Data<T>(slot);
    };
    q = op.template Data<T>("Q");
    k = find("K", q, shape.heads);
    v = find("V", q, shape.heads + shape.key_heads);
    dq = op.template Data<T>("Q@GRAD");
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

// A GPU's gradient recomputes the weights from LogSumExp, which would lose the row's sum beside a
// score such as -1e9. There a finite masked score is therefore raised to this.
constexpr float kLowestMaskedScore = -32768;

}  // namespace shakedown
