#include "ops/elementwise/binary.h"

#include "ops/common/cuda/any_tensor.cuh"
#include "ops/common/cuda/map.cuh"
#include "ops/elementwise/arithmetic.h"
#include "ops/elementwise/family.h"

namespace shakedown::cuda {
namespace {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMax,
  kMin,
  kModulo,
  kPower,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kAnd,
  kOr,
  kXor,
};

template <typename T>
__device__ T Apply(Operator which, T a, T b) {
  switch (which) {
    case Operator::kAdd:
      return static_cast<T>(Wrapping(a) + Wrapping(b));
    case Operator::kSubtract:
      return static_cast<T>(Wrapping(a) - Wrapping(b));
    case Operator::kMultiply:
      return static_cast<T>(Wrapping(a) * Wrapping(b));
    case Operator::kDivide:
      return static_cast<T>(Divide(a, b));
    case Operator::kMax:
      return Larger(a, b);
    case Operator::kMin:
      return Smaller(a, b);
    case Operator::kModulo:
      return static_cast<T>(Modulo(a, b));
    case Operator::kPower:
      return static_cast<T>(Power(a, b));
    case Operator::kEqual:
      return Equal(a, b);
    case Operator::kNotEqual:
      return !Equal(a, b);
    case Operator::kLess:
      return a < b;
    case Operator::kLessEqual:
      return a <= b;
    case Operator::kGreater:
      return a > b;
    case Operator::kGreaterEqual:
      return a >= b;
    case Operator::kAnd:
      return a != 0 && b != 0;
    case Operator::kOr:
      return a != 0 || b != 0;
    default:
      return (a == 0) != (b == 0);
  }
}

// Along the innermost dimension an input either moves with the output or stays where it is.
template <typename T, Operator Which>
struct FloatArithmetic {
  StridedShape shape;
  const T* x;
  const T* y;
  T* out;

  constexpr bool packed() const { return shape.rank <= 1 || shape.sizes[0] % kPack<T> == 0; }

  __device__ void operator()() const {
    ForPacks<kPack<T>>(shape.elements, packed(), [&]<int N>(At<N> at) {
      const StridedShape::Offsets offsets = shape.OffsetsOf(at.index);
      const auto load = [&](const T* input, int operand) {
        if (shape.strides[0][operand] != 0) return At<N>{offsets[operand]}.Load(input);
        const auto repeated = static_cast<float>(input[offsets[operand]]);
        return at.Make([&](int) { return repeated; });
      };
      const auto a = load(x, 1);
      const auto b = load(y, 2);
      at.Store(out, [&](int i) { return Apply(Which, a[i], b[i]); });
    });
  }
};

template <typename Number>
struct AnyBinary {
  Operator which;
  StridedShape shape;
  AnyTensor x;
  AnyTensor y;
  AnyTensor out;
  // Set where a zero in Y is an error.
  FaultSite zero_divisor;

  __device__ void operator()() const {
    ForEach(shape.elements, [&](int64_t i) {
      const StridedShape::Offsets offsets = shape.OffsetsOf(i);
      const auto b = y.Get<Number>(offsets[2]);
      if (b == 0 && zero_divisor.fault != nullptr) return Report(zero_divisor, offsets[2], 0);
      out.Set(i, Apply(which, x.Get<Number>(offsets[1]), b));
    });
  }
};

struct LogicalNot {
  AnyTensor x;
  bool* out;
  int64_t size;

  __device__ void operator()() const {
    ForEach(size, [&](int64_t i) { out[i] = x.Get<double>(i) == 0; });
  }
};

template <Operator Which>
Launch BindFloatArithmetic(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const FloatArithmetic<T, Which> body{BinaryShape(op), op.Data<T>("X"), op.Data<T>("Y"),
                                         op.Data<T>("Out")};
    return BindPacks<kPack<T>>(op, body, body.shape.elements, body.packed());
  });
}

Launch BindAnyBinary(const Binding& op, Operator which) {
  Gpu& gpu = Gpu::Of(op);
  FaultSite zero_divisor;
  if (!IsFloat(op.Type("Y").dtype) && (which == Operator::kDivide || which == Operator::kModulo)) {
    zero_divisor = gpu.AddFaultSite(op, [](const Fault& /*fault*/) {
      return Error(ErrorType::kInvalidArgument, "integer division by zero");
    });
  }
  return VisitWidest(op.Type("X").dtype, [&]<typename Number>(Number) {
    const AnyBinary<Number> body{which,     BinaryShape(op), {op, "X"},
                                 {op, "Y"}, {op, "Out"},     zero_divisor};
    return BindThreads(gpu, body, op.Size("Out"));
  });
}

Launch BindNot(const Binding& op) {
  return BindThreads(Gpu::Of(op), LogicalNot{{op, "X"}, op.Data<bool>("Out"), op.Size("X")},
                     op.Size("X"));
}

template <Operator Which>
void Add(KernelRegistry& kernels, const char* name) {
  if constexpr (Which <= Operator::kMin)
    kernels.Add(name, {BindFloatArithmetic<Which>, OnlyFloats});
  kernels.Add(name, {[](const Binding& op) { return BindAnyBinary(op, Which); }, AllNativeOrHalf});
}

}  // namespace

void AddBinary(KernelRegistry& kernels) {
  Add<Operator::kAdd>(kernels, "elementwise_add");
  Add<Operator::kSubtract>(kernels, "elementwise_sub");
  Add<Operator::kMultiply>(kernels, "elementwise_mul");
  Add<Operator::kDivide>(kernels, "elementwise_div");
  Add<Operator::kMax>(kernels, "elementwise_max");
  Add<Operator::kMin>(kernels, "elementwise_min");
  Add<Operator::kModulo>(kernels, "elementwise_mod");
  Add<Operator::kPower>(kernels, "elementwise_pow");
  Add<Operator::kEqual>(kernels, "equal");
  Add<Operator::kNotEqual>(kernels, "not_equal");
  Add<Operator::kLess>(kernels, "less_than");
  Add<Operator::kLessEqual>(kernels, "less_equal");
  Add<Operator::kGreater>(kernels, "greater_than");
  Add<Operator::kGreaterEqual>(kernels, "greater_equal");
  Add<Operator::kAnd>(kernels, "logical_and");
  Add<Operator::kOr>(kernels, "logical_or");
  Add<Operator::kXor>(kernels, "logical_xor");
  kernels.Add("logical_not", {BindNot, AllNativeOrHalf});
}

}  // namespace shakedown::cuda
