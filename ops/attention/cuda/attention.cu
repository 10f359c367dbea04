#include "ops/attention/attention.h"
#include "ops/attention/cuda/attention_cudnn.h"
#include "ops/attention/family.h"
#include "ops/common/cuda/thread_group.cuh"
#include "ops/common/cuda/tiles.cuh"
#include "ops/random/stream.h"

namespace shakedown::cuda {
namespace {

// Attention by tiles, with a running softmax, so that the weights never reach memory (Dao,
// "FlashAttention-2"). It serves fp32, portable dropout, and the shapes that cuDNN refuses. A block
// takes one tile of a head's result; nothing is atomic.

template <typename T>
struct Heads : AttentionShape, AttentionTensors<T> {
  explicit Heads(const Binding& op)
      : AttentionShape(AttentionShape::OfRank(op)), AttentionTensors<T>(op, *this), stream(op) {}

  // A tile of a result that is [batch, positions, heads, width].
  struct Place {
    // Counted over the batch.
    int64_t head;
    int64_t position;
    int64_t column;

    constexpr PositionRange positions() const { return {position, position + kTile}; }
  };

  constexpr int64_t Blocks(int64_t positions) const {
    return batch * heads * CeilDiv(positions, kTile) * CeilDiv(width, kTile);
  }
  __device__ Place PlaceOfBlock(int64_t positions) const {
    const int64_t across = CeilDiv(width, kTile);
    const int64_t down = CeilDiv(positions, kTile);
    return {blockIdx.x / (across * down), blockIdx.x / across % down * kTile,
            blockIdx.x % across * kTile};
  }

  // A head's part of a tensor shaped like Q, like Out, or like K.
  __device__ Matrix<T> Queries(T* tensor, int64_t head) const {
    return Part(tensor, head, heads, queries, query_stride);
  }
  __device__ Matrix<T> Results(T* tensor, int64_t head) const {
    return Part(tensor, head, heads, queries, out_stride());
  }
  __device__ Matrix<T> Keys(T* tensor, int64_t head) const {
    return Part(tensor, head / group(), key_heads, keys, key_stride);
  }
  __device__ Matrix<T> Part(T* tensor, int64_t head, int64_t count, int64_t positions,
                            int64_t stride) const {
    return {tensor + head / count * positions * stride + head % count * width, positions, width,
            stride};
  }

  // The products of a tile of a's rows, from `query` on, with a tile of b's, from `key` on.
  __device__ static Patch Compare(TilePair& pair, const Matrix<T>& a, const Matrix<T>& b,
                                  int64_t query, int64_t key) {
    return pair.Matmul(a.From(query, 0), b.From(key, 0).Transposed());
  }

  __device__ float Capped(float product) const {
    return softcap == 0 ? product * scale : softcap * tanhf(product * scale / softcap);
  }
  __device__ float Masked(float score, int64_t head, int64_t query, int64_t key) const {
    const PositionRange seen = KeysSeenBy({query, query + 1});
    if (query >= queries || key < seen.begin || key >= seen.end) return -INFINITY;
    if (!this->AnySees({query, query + 1}, head / heads * all_keys + key)) return -INFINITY;
    if (this->mask == nullptr) return score;
    score += this->mask[MaskRow(head, query) + key];
    return score < kLowestMaskedScore && score != -INFINITY ? kLowestMaskedScore : score;
  }

  // For each row of this thread's patch, where its draws start.
  __device__ std::array<int64_t, kPatch> FirstDraws(int64_t head, int64_t query) const {
    return At<kPatch>::Make([&](int i) {
      return dropout == 0 ? 0 : FirstDraw(stream.Global(head * queries + query + Patch::Row(i)));
    });
  }
  // What dropout multiplies a weight by.
  __device__ float Kept(RandomKey random, int64_t draw) const {
    return dropout == 0 ? 1 : UnitDraw(random, draw) >= dropout ? 1 / (1 - dropout) : 0;
  }

  RandomStream stream;
};

// Over the threads that share a row of a tile. They all get the same bits.
template <typename Combine>
__device__ float AcrossRow(float number, const Combine& combine) {
#pragma unroll
  for (int distance = kPatchesAcross / 2; distance > 0; distance /= 2) {
    number = combine(number, __shfl_xor_sync(kWholeWarp, number, distance));
  }
  return number;
}

// The softmax of one row, over the scores seen so far.
struct RunningSoftmax {
  float highest = -INFINITY;
  float total = 0;

  // Turns more scores into weights that lack only the division by `total`. Returns what earlier
  // weights must be multiplied by.
  __device__ float Take(float (&scores)[kPatch]) {
    const float own = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
    const float before = highest;
    highest = fmaxf(before, AcrossRow(own, [](float a, float b) { return fmaxf(a, b); }));
    const float shift = highest == -INFINITY ? 0 : highest;
    float sum = 0;
#pragma unroll
    for (float& score : scores) sum += score = __expf(score - shift);
    const float shrink = __expf(before - shift);
    total = total * shrink + AcrossRow(sum, [](float a, float b) { return a + b; });
    return shrink;
  }
};

template <typename T>
struct Attend {
  Heads<T> h;

  __device__ void operator()() const {
    __shared__ TilePair pair;
    const typename Heads<T>::Place place = h.PlaceOfBlock(h.queries);
    const RandomKey random = h.stream.Key();
    const auto draws = h.FirstDraws(place.head, place.position);
    const PositionRange seen = h.KeysSeenBy(place.positions());
    RunningSoftmax rows[kPatch];
    Patch result;
    for (int64_t key = seen.begin; key < seen.end; key += kTile) {
      Patch weights =
          h.Compare(pair, h.Queries(h.q, place.head), h.Keys(h.k, place.head), place.position, key);
      Patch::Each([&](int i, int j) {
        weights.at[i][j] = h.Masked(h.Capped(weights.at[i][j]), place.head,
                                    place.position + Patch::Row(i), key + Patch::Column(j));
      });
      const auto shrinks = At<kPatch>::Make([&](int i) { return rows[i].Take(weights.at[i]); });
      Patch::Each([&](int i, int j) {
        result.at[i][j] *= shrinks[i];
        weights.at[i][j] *= h.Kept(random, draws[i] + key + Patch::Column(j));
      });
      pair.MultiplyAdd(result, Patches<true>{weights},
                       h.Keys(h.v, place.head).From(key, place.column), h.keys - key);
    }
    h.Results(h.out, place.head).From(place.position, place.column).Store(result, [&](int i) {
      return rows[i].total == 0 ? 0 : 1 / rows[i].total;
    });
    Patch::Each([&](int i, int j) {
      const int64_t query = place.position + Patch::Row(i);
      if (place.column + Patch::Column(j) != 0 || query >= h.queries) return;
      h.log_sum_exp[place.head * h.queries + query] =
          rows[i].total == 0 ? h.log_sum_exp_of_no_keys() : rows[i].highest + logf(rows[i].total);
    });
  }
};

template <typename T>
struct Gradients {
  Heads<T> h;
  // Like LogSumExp: the weighted mean of each row's weights' gradients, which is Out . Out@GRAD.
  float* expected;

  // A tile of the weights after dropout, and of the gradient of Q K^T.
  struct Recomputed {
    Patch weights;
    Patch grads;
  };

  // It also stores the tile of the masked scores' gradient in `dscores`, unless that is null.
  __device__ Recomputed Recompute(TilePair& pair, int64_t head, int64_t first_query,
                                  int64_t first_key, float* dscores) const {
    Recomputed tile{
        h.Compare(pair, h.Queries(h.q, head), h.Keys(h.k, head), first_query, first_key),
        h.Compare(pair, h.Results(h.dout, head), h.Keys(h.v, head), first_query, first_key)};
    const RandomKey random = h.stream.Key();
    const auto draws = h.FirstDraws(head, first_query);
    Patch::Each([&](int i, int j) {
      const int64_t query = first_query + Patch::Row(i);
      const int64_t key = first_key + Patch::Column(j);
      const int64_t row = head * h.queries + query;
      float& weight = tile.weights.at[i][j];
      float& grad = tile.grads.at[i][j];
      const float capped = h.Capped(weight);
      const float score = h.Masked(capped, head, query, key);
      if (score == -INFINITY) {
        weight = grad = 0;
      } else {
        const float kept = h.Kept(random, draws[i] + key);
        weight = __expf(score - h.log_sum_exp[row]);
        grad = weight * (grad * kept - expected[row]);
        weight *= kept;
      }
      if (dscores != nullptr && query < h.queries && key < h.keys)
        dscores[row * h.all_keys + key] = grad;
      if (score == -INFINITY) return;
      const float unit = h.softcap == 0 ? 0 : capped / h.softcap;
      grad *= h.scale * (1 - unit * unit);
    });
    return tile;
  }
};

template <typename T>
struct FindExpected : Gradients<T> {
  ThreadGroup group;

  __device__ void operator()() const {
    const Heads<T>& sizes = this->h;
    group.ForEach(sizes.batch * sizes.heads * sizes.queries, [&](int64_t index) {
      const T* const row =
          sizes.Results(sizes.out, index / sizes.queries).From(index % sizes.queries, 0).data;
      const Line line{group, row - sizes.out, sizes.width};
      const float sum = line.Reduce<SumReducer, kPack<T>>([&](auto at) {
        const auto a = at.Load(sizes.out);
        const auto b = at.Load(sizes.dout);
        return ReducePack<SumReducer>(at.Make([&](int i) { return a[i] * b[i]; }));
      });
      if (group.rank() == 0) this->expected[index] = sum;
    });
  }
};

template <typename T>
struct QueryGradient {
  Gradients<T> g;

  __device__ void operator()() const {
    __shared__ TilePair pair;
    const Heads<T>& h = g.h;
    const typename Heads<T>::Place place = h.PlaceOfBlock(h.queries);
    float* const dscores = place.column == 0 ? h.dscores : nullptr;
    const PositionRange seen =
        dscores != nullptr ? PositionRange{0, h.keys} : h.KeysSeenBy(place.positions());
    Patch dq;
    for (int64_t key = seen.begin; key < seen.end; key += kTile) {
      const auto tile = g.Recompute(pair, place.head, place.position, key, dscores);
      pair.MultiplyAdd(dq, Patches<true>{tile.grads},
                       h.Keys(h.k, place.head).From(key, place.column), h.keys - key);
    }
    h.Queries(h.dq, place.head).From(place.position, place.column).Store(dq, [](int) {
      return 1.0F;
    });
  }
};

template <typename T>
struct KeyAndValueGradients {
  Gradients<T> g;

  __device__ void operator()() const {
    __shared__ TilePair pair;
    const Heads<T>& h = g.h;
    const typename Heads<T>::Place place = h.PlaceOfBlock(h.keys);
    // The block has a head of keys, and takes each head of queries that shares it.
    const int64_t first_head = place.head * h.group();
    const PositionRange seeing = h.QueriesThatSee(place.positions());
    Patch dk;
    Patch dv;
    for (int64_t head = first_head; head < first_head + h.group(); ++head) {
      for (int64_t query = seeing.begin; query < seeing.end; query += kTile) {
        const auto tile = g.Recompute(pair, head, query, place.position, nullptr);
        const auto add = [&](Patch& sums, const Patch& factors, const Matrix<T>& vectors) {
          pair.MultiplyAdd(sums, Patches<false>{factors}, vectors.From(query, place.column),
                           h.queries - query);
        };
        add(dv, tile.weights, h.Results(h.dout, head));
        add(dk, tile.grads, h.Queries(h.q, head));
      }
    }
    const auto one = [](int) { return 1.0F; };
    h.Keys(h.dk, first_head).From(place.position, place.column).Store(dk, one);
    h.Keys(h.dv, first_head).From(place.position, place.column).Store(dv, one);
  }
};

// After cuDNN's forward pass, gives zeros to the queries that saw no key.
struct ZeroFullyMaskedRows {
  AttentionShape shape;
  uint16_t* out;
  float* log_sum_exp;
  bool all_rows;

  __device__ void operator()() const {
    ForEach(shape.batch * shape.heads * shape.queries, [&](int64_t row) {
      if (!all_rows && !(log_sum_exp[row] < kCudnnHiddenScore / 2)) return;
      log_sum_exp[row] = shape.log_sum_exp_of_no_keys();
      if (all_rows) return;
      const int64_t head = row / shape.queries;
      const int64_t token = head / shape.heads * shape.queries + row % shape.queries;
      uint16_t* const vector = out + token * shape.out_stride() + head % shape.heads * shape.width;
      for (int64_t i = 0; i < shape.width; ++i) vector[i] = 0;
    });
  }
};

Launch BindZeros(const Binding& op, std::initializer_list<const char*> slots) {
  std::vector<Launch> launches;
  for (const char* slot : slots) {
    if (op.Has(slot))
      launches.push_back(op.device().BindZero(op.Data<std::byte>(slot), op.Type(slot).bytes()));
  }
  return InSequence(std::move(launches));
}

// Empty if cuDNN does not take it. Of a context-parallel block, cuDNN gets only the keys that some
// query sees.
Launch BindOnCudnn(const Binding& op, const AttentionShape& shape) {
  const int64_t seen = shape.KeysSeenBy({0, shape.queries}).size();
  const auto clear_rows = [&] {
    const ZeroFullyMaskedRows clear{shape, op.Data<uint16_t>("Out"), op.Data("LogSumExp"),
                                    seen == 0};
    return BindThreads(Gpu::Of(op), clear, op.Size("LogSumExp"));
  };
  const bool gradient = op.Has("Out@GRAD");
  if (seen == 0) {
    return gradient ? BindZeros(op, {"Q@GRAD", "K@GRAD", "V@GRAD"})
                    : InSequence({BindZeros(op, {"Out"}), clear_rows()});
  }
  Launch launch = BindCudnnAttention(op);
  if (!launch) return launch;
  if (gradient)
    return seen == shape.keys ? launch : InSequence({BindZeros(op, {"K@GRAD", "V@GRAD"}), launch});
  return HasMaskTensors(op) || shape.LeavesQueriesWithNoKey() ? InSequence({launch, clear_rows()})
                                                              : launch;
}

Launch BindTiledAttention(const Binding& op) {
  Gpu& gpu = Gpu::Of(op);
  return VisitFloat(op.Type("Q").dtype, [&]<typename T>(T) {
    const Heads<T> h(op);
    if (!op.Has("Out@GRAD")) return BindBlocks(gpu, Attend<T>{h}, h.Blocks(h.queries));
    const Gradients<T> g{h, op.Workspace()};
    return InSequence({BindThreads(gpu, FindExpected<T>{g, {kWarp}}, op.Size("LogSumExp") * kWarp),
                       BindBlocks(gpu, QueryGradient<T>{g}, h.Blocks(h.queries)),
                       BindBlocks(gpu, KeyAndValueGradients<T>{g}, h.Blocks(h.keys) / h.group())});
  });
}

Launch BindAttention(const Binding& op) {
  const AttentionShape shape = AttentionShape::OfRank(op);
  Launch launch = BindOnCudnn(op, shape);
  if (!launch) launch = BindTiledAttention(op);
  return shape.in_ring && op.Has("Scores@GRAD")
             ? InSequence({BindZeros(op, {"Scores@GRAD"}), launch})
             : launch;
}

int64_t WorkspaceBytes(const OpView& op) {
  return std::max(CudnnAttentionWorkspace(op), op.Type("LogSumExp").bytes());
}

}  // namespace

void AddAttention(KernelRegistry& kernels) {
  for (const char* name : {"scaled_dot_product_attention", "scaled_dot_product_attention_grad"}) {
    kernels.Add(name, {BindAttention, NoFloat64, WorkspaceBytes, CudnnAttentionStorage});
  }
}

}  // namespace shakedown::cuda
