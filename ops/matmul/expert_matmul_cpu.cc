// Sorts the rows by expert, and gathers them a block at a time for the GEMM.
#include <algorithm>
#include <numeric>

#include "ops/common/reference_kernel.h"
#include "ops/matmul/expert_matmul.h"
#include "ops/matmul/family.h"
#include "ops/matmul/gemm_cpu.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// Enough rows that packing an expert's weight is a small share of the work.
constexpr int64_t kGatheredRows = 768;

class GroupedGemm {
 public:
  explicit GroupedGemm(const Binding& op)
      : shape_(ExpertShape::Of(op)),
        name_(op.NameOf("Experts")),
        ids_(op.Data<std::byte>("Experts")),
        ids_are_int64_(op.Type("Experts").dtype == DType::kInt64),
        x_(op.Data("X")),
        order_(op.Workspace<int32_t>()),
        starts_(order_ + shape_.rows),
        scratch_(reinterpret_cast<float*>(op.Workspace<std::byte>() + shape_.SortBytes())) {}

  static int64_t WorkspaceBytes(const OpView& op) {
    const ExpertShape shape = ExpertShape::Of(op);
    return shape.SortBytes() + ThreadCount() * FloatsPerThread(shape) * int64_t{sizeof(float)};
  }

  // Each thread takes an equal share of the sorted rows, however uneven the experts' loads are.
  void Multiply(const float* weights, float* out) const {
    Sort();
    const int64_t inputs = shape_.inputs;
    const int64_t outputs = shape_.outputs;
    ParallelFor(shape_.has_empty_rows ? shape_.rows : 0, GrainFor(outputs),
                [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row) {
                    if (ExpertOf(row) == kNoExpert) std::fill_n(out + row * outputs, outputs, 0.0F);
                  }
                });
    ParallelFor(
        starts_[shape_.experts], CeilDiv(kGemmGrain, inputs * outputs),
        [&](int64_t begin, int64_t end) {
          const Scratch own(*this);
          ForBlocks(begin, end, [&](int64_t expert, int64_t first, int64_t count) {
            GatherInputs(first, count, own.inputs);
            const Matrix weight{weights + expert * inputs * outputs,
                                shape_.transposed ? inputs : outputs, shape_.transposed};
            SerialGemm({count, outputs, inputs, {own.inputs, inputs}, weight, own.outputs, outputs},
                       own.gemm);
            for (int64_t i = 0; i < count; ++i)
              std::copy_n(own.outputs + i * outputs, outputs, out + order_[first + i] * outputs);
          });
        });
  }

  // Each thread takes some of the outputs of every expert.
  void WeightGradient(const float* upstream, float* gradients) const {
    Sort();
    const int64_t inputs = shape_.inputs;
    const int64_t outputs = shape_.outputs;
    ParallelFor(shape_.experts, GrainFor(inputs * outputs), [&](int64_t begin, int64_t end) {
      for (int64_t expert = begin; expert < end; ++expert) {
        if (starts_[expert] == starts_[expert + 1])
          std::fill_n(gradients + expert * inputs * outputs, inputs * outputs, 0.0F);
      }
    });
    ParallelFor(
        outputs, CeilDiv(kGemmGrain, inputs * shape_.rows), [&](int64_t begin, int64_t end) {
          const Scratch own(*this);
          const int64_t width = end - begin;
          ForBlocks(0, shape_.rows, [&](int64_t expert, int64_t first, int64_t count) {
            GatherInputs(first, count, own.inputs);
            for (int64_t i = 0; i < count; ++i)
              std::copy_n(upstream + order_[first + i] * outputs + begin, width,
                          own.outputs + i * width);
            const Matrix x{own.inputs, inputs};
            const Matrix dy{own.outputs, width};
            float* const to = gradients + expert * inputs * outputs;
            Gemm gemm =
                shape_.transposed
                    ? Gemm{width, inputs, count, dy.Transposed(), x, to + begin * inputs, inputs}
                    : Gemm{inputs, width, count, x.Transposed(), dy, to + begin, outputs};
            gemm.accumulate = first > starts_[expert];
            SerialGemm(gemm, own.gemm);
          });
        });
  }

 private:
  static int64_t BlockFloats(const ExpertShape& shape, int64_t columns) {
    return RoundUp(std::min(shape.rows, kGatheredRows) * columns, 16);
  }
  static int64_t FloatsPerThread(const ExpertShape& shape) {
    const int64_t largest =
        std::max({std::min(shape.rows, kGatheredRows), shape.inputs, shape.outputs});
    return BlockFloats(shape, shape.inputs) + BlockFloats(shape, shape.outputs) +
           GemmScratchFloats(largest, largest, largest);
  }

  struct Scratch {
    explicit Scratch(const GroupedGemm& of)
        : inputs(of.scratch_ + ThreadIndex() * FloatsPerThread(of.shape_)),
          outputs(inputs + BlockFloats(of.shape_, of.shape_.inputs)),
          gemm(outputs + BlockFloats(of.shape_, of.shape_.outputs)) {}

    float* inputs;
    float* outputs;
    float* gemm;
  };

  int64_t ExpertOf(int64_t row) const {
    return ids_are_int64_ ? reinterpret_cast<const int64_t*>(ids_)[row]
                          : reinterpret_cast<const int32_t*>(ids_)[row];
  }

  // A stable counting sort, which fills each expert's rows from the end.
  void Sort() const {
    std::fill_n(starts_, shape_.experts + 1, 0);
    for (int64_t row = 0; row < shape_.rows; ++row) {
      const int64_t expert = ExpertOf(row);
      if (expert == kNoExpert && shape_.has_empty_rows) continue;
      if (expert < 0 || expert >= shape_.experts) throw IndexError(name_, row, expert);
      ++starts_[expert];
    }
    std::partial_sum(starts_, starts_ + shape_.experts + 1, starts_);
    for (int64_t row = shape_.rows - 1; row >= 0; --row) {
      if (ExpertOf(row) != kNoExpert) order_[--starts_[ExpertOf(row)]] = static_cast<int32_t>(row);
    }
  }

  // Calls visit(expert, first, count) for even blocks of the sorted rows [begin, end).
  template <typename Visit>
  void ForBlocks(int64_t begin, int64_t end, const Visit& visit) const {
    for (int64_t expert = 0; expert < shape_.experts; ++expert) {
      const int64_t last = std::min<int64_t>(starts_[expert + 1], end);
      for (int64_t first = std::max<int64_t>(starts_[expert], begin); first < last;) {
        const int64_t count = CeilDiv(last - first, CeilDiv(last - first, kGatheredRows));
        visit(expert, first, count);
        first += count;
      }
    }
  }

  void GatherInputs(int64_t first, int64_t count, float* to) const {
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(x_ + order_[first + i] / shape_.sharing * shape_.inputs, shape_.inputs,
                  to + i * shape_.inputs);
    }
  }

  ExpertShape shape_;
  std::string name_;
  const std::byte* ids_;
  bool ids_are_int64_;
  const float* x_;
  int32_t* order_;
  int32_t* starts_;
  float* scratch_;
};

Launch BindExpertMatmul(const Binding& op) {
  if (op.Has("Out")) {
    return [gemm = GroupedGemm(op), weights = op.Data("W"), out = op.Data("Out")] {
      gemm.Multiply(weights, out);
    };
  }
  return [gemm = GroupedGemm(op), upstream = op.Data("Out@GRAD"), out = op.Data("W@GRAD")] {
    gemm.WeightGradient(upstream, out);
  };
}

}  // namespace

void AddExpertMatmulCpu(KernelRegistry& kernels) {
  for (const char* name : {"expert_matmul", "expert_matmul_grad"})
    kernels.Add(name, {BindExpertMatmul, AllFloat32, GroupedGemm::WorkspaceBytes});
}

}  // namespace shakedown
