#include <cmath>

#include "ops/attention/family.h"
#include "ops/matmul/gemm_cpu.h"
#include "ops/random/stream.h"
#include "runtime/cpu/random_fill.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/attention_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/softmax/softmax_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// One thread takes a head, a block of queries at a time, so the weights never leave the cache.
// A causal block skips the keys after its last query.
constexpr int64_t kBlockQueries = 48;

struct Sizes {
  explicit Sizes(const OpView& op)
      : batch(op.Dims("Q")[0]),
        queries(op.Dims("Q")[1]),
        keys(op.Dims("K")[1]),
        heads(op.Dims("Q")[2]),
        group(heads / op.Dims("K")[2]),
        width(op.Dims("Q")[3]),
        causal(op.Bool("causal")),
        dropout(op.Float("dropout_prob")) {}

  int64_t batch;
  int64_t queries;
  int64_t keys;
  int64_t heads;
  // The heads that share keys and values.
  int64_t group;
  int64_t width;
  bool causal;
  float dropout;

  // The stride between one position's vector and the next, within a head.
  int64_t stride() const { return heads * width; }
  int64_t key_stride() const { return stride() / group; }
  // The stride between rows of weights. The extra cache line keeps them out of each other's cache
  // sets.
  int64_t row_stride() const { return RoundUp(keys, 16) + 16; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(width)); }

  // Two blocks of weights, a row of dropout factors, and scratch for matmuls.
  int64_t ScratchFloats() const {
    const int64_t largest = std::max({keys, width, kBlockQueries});
    return (2 * kBlockQueries + 1) * row_stride() + GemmScratchFloats(largest, largest, largest);
  }
};

// A block of one head's queries, with this thread's scratch.
struct Block {
  const Sizes& sizes;
  const RandomStream& stream;
  // Counted over the batch.
  int64_t head;
  int64_t first;
  int64_t rows;
  float* scratch;

  float* Weights(int64_t row = 0) const { return scratch + row * sizes.row_stride(); }
  float* WeightGrads(int64_t row = 0) const { return Weights(kBlockQueries + row); }
  Matrix AsMatrix(const float* weights) const { return {weights, sizes.row_stride()}; }

  int64_t KeysSeenBy(int64_t row) const { return sizes.causal ? first + row + 1 : sizes.keys; }
  int64_t keys() const { return KeysSeenBy(rows - 1); }
  // The row's index in LogSumExp.
  int64_t Index(int64_t row) const { return head * sizes.queries + first + row; }

  // This block's part of a tensor shaped like Q, and this head's part of one shaped like K.
  float* Queries(float* tensor) const {
    return tensor + (head / sizes.heads * sizes.queries + first) * sizes.stride() +
           head % sizes.heads * sizes.width;
  }
  float* Keys(float* tensor) const {
    return tensor + head / sizes.heads * sizes.keys * sizes.key_stride() +
           head % sizes.heads / sizes.group * sizes.width;
  }

  void Multiply(const Gemm& gemm) const { SerialGemm(gemm, Weights(2 * kBlockQueries + 1)); }

  // out[rows, keys] = alpha * a[rows, width] b[keys, width]^T
  void Compare(float* a, float* b, float alpha, float* out) const {
    Multiply({rows,
              keys(),
              sizes.width,
              {Queries(a), sizes.stride()},
              {Keys(b), sizes.key_stride(), true},
              out,
              sizes.row_stride(),
              alpha});
  }
  // out[rows, width] = weights[rows, keys] b[keys, width]
  void Gather(const float* weights, float* b, float* out) const {
    Multiply({rows,
              sizes.width,
              keys(),
              AsMatrix(weights),
              {Keys(b), sizes.key_stride()},
              Queries(out),
              sizes.stride()});
  }
  // out[keys, width] += weights[rows, keys]^T b[rows, width]
  void Scatter(const float* weights, float* b, float* out) const {
    Multiply({keys(),
              sizes.width,
              rows,
              AsMatrix(weights).Transposed(),
              {Queries(b), sizes.stride()},
              Keys(out),
              sizes.key_stride(),
              1,
              true});
  }

  void ZeroUnseen(float* weights, int64_t row) const {
    std::fill(weights + KeysSeenBy(row), weights + keys(), 0.0F);
  }

  // What dropout multiplies a row's weights by, up to a whole vector; null without dropout. The
  // mask is the one that the dropout op would draw for a tensor [batch, heads, queries, keys].
  const float* DropoutFactors(int64_t row) const {
    if (sizes.dropout == 0) return nullptr;
    const std::span factors(Weights(2 * kBlockQueries), RoundUp(KeysSeenBy(row), kLanes));
    FillUniform(stream.Key(), stream.Global(Index(row)) * sizes.keys, 0, 1, factors);
    const Vec chance = Splat(sizes.dropout);
    const Vec boost = Splat(1 / (1 - sizes.dropout));
    for (WholeLanes at{0}; at.at < std::ssize(factors); at.at += kLanes) {
      at.Store(hn::IfThenElseZero(hn::Ge(at.Load(factors.data()), chance), boost), factors.data());
    }
    return factors.data();
  }
};

struct Tensors {
  explicit Tensors(const Binding& op)
      : q(op.Data("Q")),
        k(op.Data("K")),
        v(op.Data("V")),
        out(op.Data("Out")),
        log_sum_exp(op.Data("LogSumExp")),
        dout(op.Data("Out@GRAD")),
        dq(op.Data("Q@GRAD")),
        dk(op.Data("K@GRAD")),
        dv(op.Data("V@GRAD")) {}

  float *q, *k, *v, *out, *log_sum_exp, *dout, *dq, *dk, *dv;
};

void Attend(const Block& block, const Tensors& t) {
  block.Compare(t.q, t.k, block.sizes.scale(), block.Weights());
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const weights = block.Weights(row);
    // Masking up to a whole vector spares the softmax its ragged end.
    const int64_t padded = RoundUp(block.KeysSeenBy(row), kLanes);
    std::fill(weights + block.KeysSeenBy(row), weights + padded, -kInfinity);
    const SoftmaxSums sums = SoftmaxOfLine(ContiguousLine{0, padded}, weights, weights);
    t.log_sum_exp[block.Index(row)] = hn::GetLane(sums.max) + std::log(hn::GetLane(sums.total));
    if (const float* const factors = block.DropoutFactors(row)) {
      for (WholeLanes at{0}; at.at < padded; at.at += kLanes) {
        at.Store(at.Load(weights) * at.Load(factors), weights);
      }
    }
    block.ZeroUnseen(weights, row);
  }
  block.Gather(block.Weights(), t.v, t.out);
}

void Differentiate(const Block& block, const Tensors& t) {
  const Sizes& sizes = block.sizes;
  for (int64_t key = 0; key < sizes.keys && block.first == 0 && block.head % sizes.group == 0;
       ++key) {
    std::fill_n(block.Keys(t.dk) + key * sizes.key_stride(), sizes.width, 0.0F);
    std::fill_n(block.Keys(t.dv) + key * sizes.key_stride(), sizes.width, 0.0F);
  }
  block.Compare(t.q, t.k, sizes.scale(), block.Weights());
  block.Compare(t.dout, t.v, 1, block.WeightGrads());
  const Vec scale = Splat(sizes.scale());
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const weights = block.Weights(row);
    float* const grads = block.WeightGrads(row);
    // The weighted mean of the weights' gradients equals Out . Out@GRAD.
    const float* const out = block.Queries(t.out) + row * sizes.stride();
    const float* const dout = block.Queries(t.dout) + row * sizes.stride();
    const Vec expected = Splat(static_cast<float>(SumVectors(
        sizes.width, [&](auto at) SIMD_LAMBDA { return at.Load(out) * at.Load(dout); })));
    const Vec log_sum_exp = Splat(t.log_sum_exp[block.Index(row)]);

    const float* const factors = block.DropoutFactors(row);
    // Rows have room for whole vectors, and what lands past the keys seen is zeroed or unread.
    for (WholeLanes at{0}; at.at < block.KeysSeenBy(row); at.at += kLanes) {
      const Vec weight = ExpOfNegative(at.Load(weights) - log_sum_exp);
      const Vec factor = factors == nullptr ? Splat(1) : at.Load(factors);
      at.Store(weight * scale * (at.Load(grads) * factor - expected), grads);
      at.Store(weight * factor, weights);
    }
    block.ZeroUnseen(weights, row);
    block.ZeroUnseen(grads, row);
  }
  block.Scatter(block.Weights(), t.dout, t.dv);
  block.Scatter(block.WeightGrads(), t.q, t.dk);
  block.Gather(block.WeightGrads(), t.k, t.dq);
}

Kernel BlockKernel(void (*process)(const Block&, const Tensors&)) {
  const auto bind = [=](const Binding& op) -> Launch {
    const Sizes sizes(op);
    return [=, tensors = Tensors(op), stream = RandomStream(op), workspace = op.Workspace()] {
      // The heads of a group add to the same gradients of K and V, so one thread takes them all.
      const int64_t together = tensors.dout != nullptr ? sizes.group : 1;
      const int64_t grain = GrainFor(together * sizes.queries * sizes.keys * 4);
      ParallelFor(sizes.batch * sizes.heads / together, grain, [&](int64_t begin, int64_t end) {
        float* const scratch = workspace + ThreadIndex() * sizes.ScratchFloats();
        for (int64_t head = begin * together; head < end * together; ++head) {
          for (int64_t first = 0; first < sizes.queries; first += kBlockQueries) {
            const int64_t rows = std::min(kBlockQueries, sizes.queries - first);
            process({sizes, stream, head, first, rows, scratch}, tensors);
          }
        }
      });
    };
  };
  return {bind, AllFloat32, [](const OpView& op) {
            return ThreadCount() * Sizes(op).ScratchFloats() * int64_t{sizeof(float)};
          }};
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("scaled_dot_product_attention", BlockKernel(Attend));
  kernels.Add("scaled_dot_product_attention_grad", BlockKernel(Differentiate));
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddAttentionCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
