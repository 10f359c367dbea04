#include "ops/common/cuda/reduction.cuh"
#include "ops/norm/family.h"
#include "ops/norm/moments.cuh"

namespace shakedown::cuda {
namespace {

AroundAxis RowsOf(const OpView& op) { return {op.Size("Mean"), op.Size("X") / op.Size("Mean"), 1}; }

// The gradients of the scale and the bias sum over the rows.
std::vector<AroundAxis> ColumnSteps(const OpView& op) {
  return {{1, RowsOf(op).outer, RowsOf(op).length}};
}

template <typename T>
struct Rows {
  explicit Rows(const Binding& op)
      : rows(RowsOf(op)),
        epsilon(op.Float("epsilon")),
        x(op.Data<T>("X")),
        scale(op.Data("Scale")),
        mean(op.Data("Mean")),
        variance(op.Data("Variance")) {}

  Lines rows;
  float epsilon;
  const T* x;
  const float* scale;
  float* mean;
  float* variance;

  // Packs must line up in X and in the scale and bias alike.
  template <typename Body>
  __device__ void ForRows(const Body& body) const {
    rows.ForEach([&](int64_t index, Line row) {
      row.packed = row.length % kPack<T> == 0;
      body(index, row);
    });
  }

  template <int N>
  __device__ static auto LoadOr(const float* per_column, At<N> column, float absent) {
    return per_column != nullptr ? column.Load(per_column)
                                 : column.Make([&](int) { return absent; });
  }
};

template <typename T>
struct LayerNorm : Rows<T> {
  const float* bias;
  T* y;

  __device__ void operator()() const {
    this->ForRows([&](int64_t index, const Line& row) {
      const MomentsReducer::State moments = row.Reduce<MomentsReducer, kPack<T>>(
          [&](auto at) { return MomentsReducer::Of(at.Load(this->x)); });
      const float spread = moments.squares / moments.count;
      const float inverse = rsqrtf(spread + this->epsilon);
      if (row.group.rank() == 0) {
        this->mean[index] = moments.mean;
        this->variance[index] = spread;
      }
      row.Each<kPack<T>>([&](auto at) {
        const auto values = at.Load(this->x);
        const auto factors = this->LoadOr(this->scale, at.Shifted(-row.begin), 1);
        const auto offsets = this->LoadOr(bias, at.Shifted(-row.begin), 0);
        at.Store(y, [&](int i) {
          return (values[i] - moments.mean) * inverse * factors[i] + offsets[i];
        });
      });
    });
  }
};

template <typename T>
struct LayerNormGradient : Rows<T> {
  const T* dy;
  T* dx;

  __device__ void operator()() const {
    this->ForRows([&](int64_t index, const Line& row) {
      const float centre = this->mean[index];
      const float inverse = rsqrtf(this->variance[index] + this->epsilon);
      // Calls use(normalised X, its gradient), with both as functions of the position in the pack.
      const auto with_terms = [&](auto at, const auto& use) {
        const auto values = at.Load(this->x);
        const auto gradient = at.Load(dy);
        const auto factors = this->LoadOr(this->scale, at.Shifted(-row.begin), 1);
        return use([&](int i) { return (values[i] - centre) * inverse; },
                   [&](int i) { return gradient[i] * factors[i]; });
      };
      const TwoSumsReducer::State sums = row.Reduce<TwoSumsReducer, kPack<T>>([&](auto at) {
        return with_terms(at, [&](const auto& normal, const auto& gradient) {
          return ReducePack<TwoSumsReducer>(at.Make([&](int i) {
            return TwoSumsReducer::State{gradient(i) * normal(i), gradient(i)};
          }));
        });
      });
      const float along = sums.first / static_cast<float>(row.length);
      const float offset = sums.second / static_cast<float>(row.length);
      row.Each<kPack<T>>([&](auto at) {
        with_terms(at, [&](const auto& normal, const auto& gradient) {
          at.Store(dx, [&](int i) { return (gradient(i) - offset - normal(i) * along) * inverse; });
        });
      });
    });
  }
};

template <typename T>
struct LayerNormTerms : Rows<T> {
  static constexpr int kCount = kPack<T>;
  const T* dy;

  template <int N>
  __device__ auto operator()(At<N> at) const {
    const int64_t width = this->rows.shape.length;
    const int64_t first = at.index / width;
    const auto values = at.Load(this->x);
    const auto gradient = at.Load(dy);
    return at.Make([&](int i) {
      // A pack is within one row, unless the rows are single elements.
      const int64_t row = width == 1 ? first + i : first;
      const float inverse = rsqrtf(this->variance[row] + this->epsilon);
      return TwoSumsReducer::State{gradient[i] * (values[i] - this->mean[row]) * inverse,
                                   gradient[i]};
    });
  }
};

Launch BindLayerNorm(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const LayerNorm<T> body{Rows<T>(op), op.Data("Bias"), op.Data<T>("Y")};
    return BindThreads(Gpu::Of(op), body, body.rows.threads());
  });
}

Launch BindLayerNormGrad(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const Rows<T> rows(op);
    const T* const dy = op.Data<T>("Y@GRAD");
    std::vector<Launch> launches;
    // These first: X's gradient may replace Y's.
    if (op.Has("Scale@GRAD") || op.Has("Bias@GRAD")) {
      launches.push_back(BindReduction(
          Gpu::Of(op), ColumnSteps(op), LayerNormTerms<T>{rows, dy},
          AffineGradients{{}, op.Data("Scale@GRAD"), op.Data("Bias@GRAD")}, op.Workspace()));
    }
    if (op.Has("X@GRAD")) {
      launches.push_back(BindThreads(
          Gpu::Of(op), LayerNormGradient<T>{rows, dy, op.Data<T>("X@GRAD")}, rows.rows.threads()));
    }
    return InSequence(std::move(launches));
  });
}

}  // namespace

void AddLayerNorm(KernelRegistry& kernels) {
  kernels.Add("layer_norm", {BindLayerNorm, NoFloat64});
  kernels.Add("layer_norm_grad", {BindLayerNormGrad, NoFloat64, [](const OpView& op) {
                                    return ReductionWorkspace<TwoSumsReducer>(ColumnSteps(op));
                                  }});
}

}  // namespace shakedown::cuda
