
#include "ops/attention/cuda/attention_cudnn.h"
#include "ops/attention/family.h"
#include "ops/common/cuda/thread_group.cuh"
#include "ops/common/cuda/tiles.cuh"
#include "ops/random/stream.h"

namespace shakedown::cuda {
namespace {

// Attention by tiles, with a running softmax, so that the weights never reach memory (Dao,
// "FlashAttention-2"). It serves fp32, dropout, and the shapes that cuDNN refuses. A block takes
// one tile of a head's result; nothing is atomic.

template <typename T>
struct Heads {
  explicit Heads(const Binding& op)
      : batch(op.Dims("Q")[0]),
        queries(op.Dims("Q")[1]),
        keys(op.Dims("K")[1]),
        heads(op.Dims("Q")[2]),
        group(heads / op.Dims("K")[2]),
        width(op.Dims("Q")[3]),
        causal(op.Bool("causal")),
        dropout(op.Float("dropout_prob")),
        scale(1 / std::sqrt(static_cast<float>(width))),
        stream(op),
        q(op.Data<T>("Q")),
        k(op.Data<T>("K")),
        v(op.Data<T>("V")),
        out(op.Data<T>("Out")),
        log_sum_exp(op.Data("LogSumExp")) {}

  // A tile of a result that is [batch, positions, heads, width].
  struct Place {
    // Counted over the batch.
    int64_t head;
    int64_t position;
    int64_t column;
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

  // A head's part of a tensor shaped like Q, or like K.
  __device__ Matrix<T> Queries(T* tensor, int64_t head) const {
    return Of(tensor, head, heads, queries);
  }
  __device__ Matrix<T> Keys(T* tensor, int64_t head) const {
    return Of(tensor, head / group, heads / group, keys);
  }
  __device__ Matrix<T> Of(T* tensor, int64_t head, int64_t count, int64_t positions) const {
    return {tensor + (head / count * positions * count + head % count) * width, positions, width,
            count * width};
  }

  // The matmuls of a tile of a's rows, from `query` on, with a tile of b's, from `key` on.
  __device__ Patch Compare(TilePair& pair, T* a, T* b, int64_t head, int64_t query,
                           int64_t key) const {
    return pair.Matmul(Queries(a, head).From(query, 0), Keys(b, head).From(key, 0).Transposed());
  }

  __device__ int64_t KeysSeenByTile(int64_t query) const {
    return causal ? std::min(query + kTile, keys) : keys;
  }
  __device__ bool Sees(int64_t query, int64_t key) const {
    return key < keys && (!causal || key <= query);
  }

  // For each row of this thread's patch, where its draws start. The mask is the one that the
  // dropout op would draw for the global tensor [batch, heads, queries, keys].
  __device__ std::array<int64_t, kPatch> FirstDraws(int64_t head, int64_t query) const {
    return At<kPatch>::Make([&](int i) {
      return dropout == 0 ? 0 : stream.Global(head * queries + query + Patch::Row(i)) * keys;
    });
  }
  // What dropout multiplies a weight by.
  __device__ float Kept(RandomKey random, int64_t draw) const {
    return dropout == 0 ? 1 : UnitDraw(random, draw) >= dropout ? 1 / (1 - dropout) : 0;
  }

  int64_t batch;
  int64_t queries;
  int64_t keys;
  int64_t heads;
  // The heads that share keys and values.
  int64_t group;
  int64_t width;
  bool causal;
  float dropout;
  float scale;
  RandomStream stream;
  T* q;
  T* k;
  T* v;
  T* out;
  float* log_sum_exp;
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
    RunningSoftmax rows[kPatch];
    Patch result;
    for (int64_t key = 0; key < h.KeysSeenByTile(place.position); key += kTile) {
      Patch weights = h.Compare(pair, h.q, h.k, place.head, place.position, key);
      Patch::Each([&](int i, int j) {
        const bool seen = h.Sees(place.position + Patch::Row(i), key + Patch::Column(j));
        weights.at[i][j] = seen ? weights.at[i][j] * h.scale : -INFINITY;
      });
      const auto shrinks = At<kPatch>::Make([&](int i) { return rows[i].Take(weights.at[i]); });
      Patch::Each([&](int i, int j) {
        result.at[i][j] *= shrinks[i];
        weights.at[i][j] *= h.Kept(random, draws[i] + key + Patch::Column(j));
      });
      pair.MultiplyAdd(result, Patches<true>{weights},
                       h.Keys(h.v, place.head).From(key, place.column), h.keys - key);
    }
    h.Queries(h.out, place.head).From(place.position, place.column).Store(result, [&](int i) {
      return 1 / rows[i].total;
    });
    Patch::Each([&](int i, int j) {
      const int64_t query = place.position + Patch::Row(i);
      if (place.column + Patch::Column(j) != 0 || query >= h.queries) return;
      h.log_sum_exp[place.head * h.queries + query] = rows[i].highest + logf(rows[i].total);
    });
  }
};

template <typename T>
struct Gradients {
  Heads<T> h;
  T* dout;
  T* dq;
  T* dk;
  T* dv;
  // Like LogSumExp: the weighted mean of each row's weights' gradients, which is Out . Out@GRAD.
  float* expected;

  // A tile of the weights after dropout, and of the gradient of the scores.
  struct Recomputed {
    Patch weights;
    Patch grads;
  };

  __device__ Recomputed Recompute(TilePair& pair, int64_t head, int64_t first_query,
                                  int64_t first_key) const {
    Recomputed tile{h.Compare(pair, h.q, h.k, head, first_query, first_key),
                    h.Compare(pair, dout, h.v, head, first_query, first_key)};
    const RandomKey random = h.stream.Key();
    const auto draws = h.FirstDraws(head, first_query);
    Patch::Each([&](int i, int j) {
      const int64_t query = first_query + Patch::Row(i);
      const int64_t key = first_key + Patch::Column(j);
      float& weight = tile.weights.at[i][j];
      float& grad = tile.grads.at[i][j];
      if (query >= h.queries || !h.Sees(query, key)) {
        weight = grad = 0;
        return;
      }
      const float kept = h.Kept(random, draws[i] + key);
      weight = __expf(weight * h.scale - h.log_sum_exp[head * h.queries + query]);
      grad = weight * h.scale * (grad * kept - expected[head * h.queries + query]);
      weight *= kept;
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
          sizes.Queries(sizes.out, index / sizes.queries).From(index % sizes.queries, 0).data;
      const Line line{group, row - sizes.out, sizes.width};
      const float sum = line.Reduce<SumReducer, kPack<T>>([&](auto at) {
        const auto a = at.Load(sizes.out);
        const auto b = at.Load(this->dout);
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
    Patch dq;
    for (int64_t key = 0; key < h.KeysSeenByTile(place.position); key += kTile) {
      const auto tile = g.Recompute(pair, place.head, place.position, key);
      pair.MultiplyAdd(dq, Patches<true>{tile.grads},
                       h.Keys(h.k, place.head).From(key, place.column), h.keys - key);
    }
    h.Queries(g.dq, place.head).From(place.position, place.column).Store(dq, [](int) {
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
    const int64_t first_head = place.head * h.group;
    Patch dk;
    Patch dv;
    for (int64_t head = first_head; head < first_head + h.group; ++head) {
      for (int64_t query = h.causal ? place.position : 0; query < h.queries; query += kTile) {
        const auto tile = g.Recompute(pair, head, query, place.position);
        const auto add = [&](Patch& sums, const Patch& factors, T* tensor) {
          pair.MultiplyAdd(sums, Patches<false>{factors},
                           h.Queries(tensor, head).From(query, place.column), h.queries - query);
        };
        add(dv, tile.weights, g.dout);
        add(dk, tile.grads, h.q);
      }
    }
    const auto one = [](int) { return 1.0F; };
    h.Keys(g.dk, first_head).From(place.position, place.column).Store(dk, one);
    h.Keys(g.dv, first_head).From(place.position, place.column).Store(dv, one);
  }
};

Launch BindAttention(const Binding& op) {
  Gpu& gpu = Gpu::Of(op);
  if (Launch launch = BindCudnnAttention(op)) return launch;
  return VisitFloat(op.Type("Q").dtype, [&]<typename T>(T) {
    const Heads<T> h(op);
    if (!op.Has("Out@GRAD")) return BindBlocks(gpu, Attend<T>{h}, h.Blocks(h.queries));
    const Gradients<T> g{h,
                         op.Data<T>("Out@GRAD"),
                         op.Data<T>("Q@GRAD"),
                         op.Data<T>("K@GRAD"),
                         op.Data<T>("V@GRAD"),
                         op.Workspace()};
    return InSequence({BindThreads(gpu, FindExpected<T>{g, {kWarp}}, op.Size("LogSumExp") * kWarp),
                       BindBlocks(gpu, QueryGradient<T>{g}, h.Blocks(h.queries)),
                       BindBlocks(gpu, KeyAndValueGradients<T>{g}, h.Blocks(h.keys) / h.group)});
  });
}

int64_t WorkspaceBytes(const OpView& op) {
  return std::max(CudnnAttentionWorkspace(op), op.Type("LogSumExp").bytes());
}

}  // namespace

void AddAttention(KernelRegistry& kernels) {
  for (const char* name : {"scaled_dot_product_attention", "scaled_dot_product_attention_grad"}) {
    kernels.Add(name, {BindAttention, NoFloat64, WorkspaceBytes});
  }
}

}  // namespace shakedown::cuda
