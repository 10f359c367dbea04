#include <cmath>

#include "ops/attention/attention.h"
#include "ops/attention/family.h"
#include "ops/matmul/gemm_cpu.h"
#include "ops/random/stream.h"
#include "runtime/cpu/random_fill.h"
#include "runtime/cpu/upcast_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/attention_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/softmax/softmax_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// One thread takes a head, a block of queries at a time, so the weights never leave the cache.
// A block skips the keys before the first and after the last that any of its queries sees.
constexpr int64_t kBlockQueries = 48;

struct Sizes : AttentionShape {
  // The tensors were upcast from bf16, so the matmuls may run in bf16, as they do on a GPU.
  bool from_bf16 = false;
  bool multiplies_in_bf16 = from_bf16 && HasBFloat16Gemm();

  // The stride between rows of weights. The extra cache line keeps them out of each other's cache
  // sets.
  int64_t row_stride() const { return RoundUp(keys, 16) + 16; }

  // Room for the rounded operands of any of a block's matmuls, on every processor alike.
  int64_t RoundedFloats() const {
    return from_bf16 ? RoundUp(std::max({PairedFloats(kBlockQueries, keys, width),
                                         PairedFloats(kBlockQueries, width, keys),
                                         PairedFloats(keys, width, kBlockQueries)}),
                               16)
                     : 0;
  }

  // Two blocks of weights, a row each of dropout factors and of the cap's slopes, and scratch for
  // matmuls.
  int64_t ScratchFloats() const {
    const int64_t largest = std::max({keys, width, kBlockQueries});
    return (2 * kBlockQueries + 2) * row_stride() + RoundedFloats() +
           GemmScratchFloats(largest, largest, largest);
  }
};

// A block of one head's queries, with this thread's scratch. Its columns count from `seen.begin`.
struct Block {
  const Sizes& sizes;
  const AttentionTensors<float>& tensors;
  const RandomStream& stream;
  // Counted over the batch.
  int64_t head;
  int64_t first;
  int64_t rows;
  float* scratch;
  PositionRange seen = FindKeys();

  int64_t sample() const { return head / sizes.heads; }

  PositionRange FindKeys() const {
    PositionRange keys = sizes.KeysSeenBy({first, first + rows});
    const auto is_hidden = [&](int64_t key) {
      return !tensors.AnySees({first, first + rows}, sample() * sizes.all_keys + key);
    };
    while (keys.size() > 0 && is_hidden(keys.begin)) ++keys.begin;
    while (keys.size() > 0 && is_hidden(keys.end - 1)) --keys.end;
    return keys;
  }

  float* Weights(int64_t row = 0) const { return scratch + row * sizes.row_stride(); }
  float* WeightGrads(int64_t row = 0) const { return Weights(kBlockQueries + row); }
  float* CapSlopes() const { return Weights(2 * kBlockQueries + 1); }
  Matrix AsMatrix(const float* weights) const { return {weights, sizes.row_stride()}; }

  // The columns that the causal mask and the window leave to a row.
  PositionRange ColumnsOf(int64_t row) const {
    const PositionRange keys = sizes.KeysSeenBy({first + row, first + row + 1});
    return {std::clamp(keys.begin, seen.begin, seen.end) - seen.begin,
            std::clamp(keys.end, seen.begin, seen.end) - seen.begin};
  }
  // The row's index in LogSumExp.
  int64_t Index(int64_t row) const { return head * sizes.queries + first + row; }

  // The vectors of a head, one for each position.
  struct Vectors {
    float* data;
    int64_t stride;
  };
  // This block's part of a tensor shaped like Q, like Out, or like K.
  Vectors Queries(float* tensor) const { return OfQueries(tensor, sizes.query_stride); }
  Vectors Results(float* tensor) const { return OfQueries(tensor, sizes.out_stride()); }
  Vectors OfQueries(float* tensor, int64_t stride) const {
    return {tensor + (sample() * sizes.queries + first) * stride + head % sizes.heads * sizes.width,
            stride};
  }
  Vectors Keys(float* tensor, int64_t from) const {
    return {tensor + (sample() * sizes.keys + from) * sizes.key_stride +
                head % sizes.heads / sizes.group() * sizes.width,
            sizes.key_stride};
  }
  Vectors Keys(float* tensor) const { return Keys(tensor, seen.begin); }

  void Multiply(const Gemm& gemm) const {
    float* const rounded = Weights(2 * kBlockQueries + 2);
    if (!sizes.multiplies_in_bf16) return SerialGemm(gemm, rounded);
    SerialGemmInBFloat16(gemm, rounded, rounded + sizes.RoundedFloats());
  }

  // out[rows, keys] = alpha * a[rows, width] b[keys, width]^T
  void Compare(Vectors a, Vectors b, float alpha, float* out) const {
    Multiply({rows, seen.size(), sizes.width, Matrix{a.data, a.stride},
              Matrix{b.data, b.stride, true}, out, sizes.row_stride(), alpha});
  }
  // out[rows, width] = weights[rows, keys] b[keys, width]
  void Gather(const float* weights, Vectors b, Vectors out) const {
    Multiply({rows, sizes.width, seen.size(), AsMatrix(weights), Matrix{b.data, b.stride}, out.data,
              out.stride});
  }
  // out[keys, width] += weights[rows, keys]^T b[rows, width]
  void Scatter(const float* weights, Vectors b, Vectors out) const {
    Multiply({seen.size(), sizes.width, rows, AsMatrix(weights).Transposed(),
              Matrix{b.data, b.stride}, out.data, out.stride, 1, true});
  }

  // Caps and masks a row's scores. Returns how many there are, up to a whole vector, which spares
  // the softmax its ragged end.
  int64_t MaskScores(int64_t row) const {
    float* const scores = Weights(row);
    const int64_t begin = ColumnsOf(row).begin;
    const int64_t end = ColumnsOf(row).end;
    if (sizes.softcap != 0) {
      const float cap = sizes.softcap;
      std::fill_n(CapSlopes(), RoundUp(end, kLanes), 0.0F);
      ForVectorsBetween(begin, end, [=, slopes = CapSlopes()](auto at) SIMD_LAMBDA {
        const Vec unit = Tanh(at.Load(scores) / Splat(cap));
        at.Store(unit * Splat(cap), scores);
        at.Store(hn::NegMulAdd(unit, unit, Splat(1)), slopes);
      });
    }
    if (tensors.mask != nullptr) {
      const float* const mask = tensors.mask + sizes.MaskRow(head, first + row) + seen.begin;
      const Vec lowest = Splat(sizes.in_ring ? kLowestMaskedScore : -kInfinity);
      ForVectorsBetween(begin, end, [=](auto at) SIMD_LAMBDA {
        const Vec sum = at.Load(scores) + at.Load(mask);
        const auto too_low = hn::And(hn::Lt(sum, lowest), hn::Gt(sum, Splat(-kInfinity)));
        // Each doubling counts as 64 more, so that a key under two masks stays below a key under
        // one.
        const hn::RebindToSigned<hn::DFromV<Vec>> ints;
        const Vec doublings = hn::ConvertTo(
            hn::DFromV<Vec>(), hn::Sub(hn::BitCast(ints, sum), hn::BitCast(ints, lowest)));
        at.Store(hn::IfThenElse(too_low, hn::NegMulAdd(doublings, Splat(0x1p-17F), lowest), sum),
                 scores);
      });
    }
    if (tensors.has_query_ranges()) {
      const int64_t first_key = sample() * sizes.all_keys + seen.begin;
      for (int64_t i = begin; i < end; ++i) {
        if (!tensors.AnySees({first + row, first + row + 1}, first_key + i)) scores[i] = -kInfinity;
      }
    }
    std::fill(scores, scores + begin, -kInfinity);
    std::fill(scores + end, scores + RoundUp(end, kLanes), -kInfinity);
    return RoundUp(end, kLanes);
  }

  void Zero(Vectors vectors) const {
    for (int64_t row = 0; row < rows; ++row)
      std::fill_n(vectors.data + row * vectors.stride, sizes.width, 0.0F);
  }

  void ZeroFrom(int64_t column, float* weights) const {
    std::fill(weights + column, weights + std::max(column, seen.size()), 0.0F);
  }

  // What dropout multiplies a row's first `count` weights by; null without dropout.
  const float* DropoutFactors(int64_t row, int64_t count) const {
    if (sizes.dropout == 0) return nullptr;
    const std::span factors(Weights(2 * kBlockQueries), count);
    FillUniform(stream.Key(), sizes.FirstDraw(stream.Global(Index(row))) + seen.begin, 0, 1,
                factors);
    const Vec chance = Splat(sizes.dropout);
    const Vec boost = Splat(1 / (1 - sizes.dropout));
    for (WholeLanes at{0}; at.at < count; at.at += kLanes) {
      at.Store(hn::IfThenElseZero(hn::Ge(at.Load(factors.data()), chance), boost), factors.data());
    }
    return factors.data();
  }
};

// Turns masked scores into weights, and returns the logarithm of the sum of their exponentials.
float Normalize(const Sizes& sizes, float* scores, int64_t count) {
  // From the end, since a window masks the start.
  int64_t last = count;
  while (last > 0 && scores[last - 1] == -kInfinity) --last;
  if (last == 0) {
    std::fill_n(scores, count, 0.0F);
    return sizes.log_sum_exp_of_no_keys();
  }
  const SoftmaxSums sums = SoftmaxOfLine(ContiguousLine{0, count}, scores, scores);
  return hn::GetLane(sums.max) + std::log(hn::GetLane(sums.total));
}

void Attend(const Block& block) {
  const AttentionTensors<float>& t = block.tensors;
  if (block.seen.size() == 0) {
    std::fill_n(t.log_sum_exp + block.Index(0), block.rows, block.sizes.log_sum_exp_of_no_keys());
    return block.Zero(block.Results(t.out));
  }
  block.Compare(block.Queries(t.q), block.Keys(t.k), block.sizes.scale, block.Weights());
  for (int64_t row = 0; row < block.rows; ++row) {
    float* const weights = block.Weights(row);
    const int64_t count = block.MaskScores(row);
    t.log_sum_exp[block.Index(row)] = Normalize(block.sizes, weights, count);
    if (const float* const factors = block.DropoutFactors(row, count)) {
      for (WholeLanes at{0}; at.at < count; at.at += kLanes) {
        at.Store(at.Load(weights) * at.Load(factors), weights);
      }
    }
    block.ZeroFrom(count, weights);
  }
  block.Gather(block.Weights(), block.Keys(t.v), block.Results(t.out));
}

// Turns a row of scores into the weights after dropout, and the gradient of those into the gradient
// of Q K^T.
void DifferentiateRow(const Block& block, int64_t row) {
  const Sizes& sizes = block.sizes;
  const AttentionTensors<float>& t = block.tensors;
  float* const weights = block.Weights(row);
  float* const grads = block.WeightGrads(row);
  // The weighted mean of the weights' gradients equals Out . Out@GRAD.
  const float* const out = block.Results(t.out).data + row * sizes.out_stride();
  const float* const dout = block.Results(t.dout).data + row * sizes.out_stride();
  const Vec expected = Splat(static_cast<float>(
      SumVectors(sizes.width, [&](auto at) SIMD_LAMBDA { return at.Load(out) * at.Load(dout); })));

  const int64_t count = block.MaskScores(row);
  // Beside a mask such as -1e9, LogSumExp has lost the row's sum.
  const bool renormalizes = t.mask != nullptr && !sizes.in_ring;
  if (renormalizes) Normalize(sizes, weights, count);
  const Vec log_sum_exp = Splat(t.log_sum_exp[block.Index(row)]);
  const float* const factors = block.DropoutFactors(row, count);
  const bool scales_later = t.dscores != nullptr || sizes.softcap != 0;
  const Vec scale = Splat(scales_later ? 1 : sizes.scale);
  // Rows have room for whole vectors, and what lands past the keys seen is zeroed or unread.
  for (WholeLanes at{0}; at.at < count; at.at += kLanes) {
    const Vec weight =
        renormalizes ? at.Load(weights) : ExpOfNegative(at.Load(weights) - log_sum_exp);
    const Vec factor = factors == nullptr ? Splat(1) : at.Load(factors);
    at.Store(weight * scale * (at.Load(grads) * factor - expected), grads);
    at.Store(weight * factor, weights);
  }
  const int64_t end = block.ColumnsOf(row).end;
  if (t.dscores != nullptr)
    std::copy_n(grads, end, t.dscores + block.Index(row) * sizes.all_keys + block.seen.begin);
  for (WholeLanes at{0}; scales_later && at.at < count; at.at += kLanes) {
    const Vec slope = sizes.softcap != 0 ? at.Load(block.CapSlopes()) : Splat(1);
    at.Store(at.Load(grads) * slope * Splat(sizes.scale), grads);
  }
  block.ZeroFrom(end, weights);
  block.ZeroFrom(end, grads);
}

void Differentiate(const Block& block) {
  const Sizes& sizes = block.sizes;
  const AttentionTensors<float>& t = block.tensors;
  for (int64_t key = 0; key < sizes.keys && block.first == 0 && block.head % sizes.group() == 0;
       ++key) {
    std::fill_n(block.Keys(t.dk, key).data, sizes.width, 0.0F);
    std::fill_n(block.Keys(t.dv, key).data, sizes.width, 0.0F);
  }
  if (t.dscores != nullptr)
    std::fill_n(t.dscores - sizes.key_start + block.Index(0) * sizes.all_keys,
                block.rows * sizes.all_keys, 0.0F);
  if (block.seen.size() == 0) return block.Zero(block.Queries(t.dq));
  block.Compare(block.Queries(t.q), block.Keys(t.k), sizes.scale, block.Weights());
  block.Compare(block.Results(t.dout), block.Keys(t.v), 1, block.WeightGrads());
  for (int64_t row = 0; row < block.rows; ++row) DifferentiateRow(block, row);
  block.Scatter(block.Weights(), block.Results(t.dout), block.Keys(t.dv));
  block.Scatter(block.WeightGrads(), block.Queries(t.q), block.Keys(t.dk));
  block.Gather(block.WeightGrads(), block.Keys(t.k), block.Queries(t.dq));
}

Kernel BlockKernel(void (*process)(const Block&), bool from_bf16) {
  const auto bind = [=](const Binding& op) -> Launch {
    const Sizes sizes{AttentionShape::OfRank(op), from_bf16};
    return [=, tensors = AttentionTensors<float>(op, sizes), stream = RandomStream(op),
            workspace = op.Workspace()] {
      // The heads of a group add to the same gradients of K and V, so one thread takes them all.
      const int64_t together = tensors.dout != nullptr ? sizes.group() : 1;
      const int64_t grain = GrainFor(together * sizes.queries * sizes.keys * 4);
      ParallelFor(sizes.batch * sizes.heads / together, grain, [&](int64_t begin, int64_t end) {
        float* const scratch = workspace + ThreadIndex() * sizes.ScratchFloats();
        for (int64_t head = begin * together; head < end * together; ++head) {
          for (int64_t first = 0; first < sizes.queries; first += kBlockQueries) {
            const int64_t rows = std::min(kBlockQueries, sizes.queries - first);
            process({sizes, tensors, stream, head, first, rows, scratch});
          }
        }
      });
    };
  };
  return {bind, AllFloat32, [=](const OpView& op) {
            return ThreadCount() * Sizes{AttentionShape::Of(op), from_bf16}.ScratchFloats() *
                   int64_t{sizeof(float)};
          }};
}

void AddKernels(KernelRegistry& kernels) {
  const auto is_bf16 = [](const OpView& op) { return op.Type("Q").dtype == DType::kBFloat16; };
  for (const auto& [name, process] :
       {std::pair("scaled_dot_product_attention", &Attend),
        std::pair("scaled_dot_product_attention_grad", &Differentiate)}) {
    kernels.Add(name, BlockKernel(process, false));
    kernels.Add(name, Upcasting(BlockKernel(process, true), is_bf16));
  }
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
