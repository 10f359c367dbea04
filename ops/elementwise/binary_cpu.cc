#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/elementwise/arithmetic.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/family.h"
#include "runtime/cpu/strided_loop.h"

namespace shakedown {
namespace {

// Any data type, an element at a time. With `divides`, an integer divisor is checked for zero.
template <typename Function>
Kernel AnyTypeKernel(Function function, bool divides = false) {
  const auto bind = [=](const Binding& op) {
    return VisitDType(op.Type("X").dtype, [&](auto zero) -> Launch {
      using T = decltype(zero);
      using Out = std::conditional_t<std::is_same_v<decltype(function(zero, zero)), bool>, bool, T>;
      const std::span divisors(op.Data<T>("Y"),
                               divides && std::is_integral_v<T> ? op.Size("Y") : 0);
      return [=, loop = StridedLoop(BinaryShape(op)), x = op.Data<T>("X"), y = op.Data<T>("Y"),
              out = op.Data<Out>("Out")] {
        Require(std::ranges::find(divisors, zero) == divisors.end(), "integer division by zero");
        loop.ForRuns([&](const StridedLoop::Offsets& at, int64_t count) {
          const StridedLoop::Offsets steps = loop.steps();
          for (int64_t i = 0; i < count; ++i) {
            out[at[0] + i] =
                static_cast<Out>(function(x[at[1] + i * steps[1]], y[at[2] + i * steps[2]]));
          }
        });
      };
    });
  };
  return {bind, AllNative};
}

Launch BindNot(const Binding& op) {
  return VisitDType(op.Type("X").dtype, [&](auto zero) -> Launch {
    return [=, x = op.Data<decltype(zero)>("X"), out = op.Data<bool>("Out"), size = op.Size("X")] {
      ParallelFor(size, kParallelGrain, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) out[i] = x[i] == zero;
      });
    };
  });
}

}  // namespace

void AddBinaryCpu(KernelRegistry& kernels) {
  const auto add = [&](const char* name, auto function, bool divides = false) {
    kernels.Add(name, AnyTypeKernel(function, divides));
  };
  add("elementwise_add", [](auto a, auto b) { return Wrapping(a) + Wrapping(b); });
  add("elementwise_sub", [](auto a, auto b) { return Wrapping(a) - Wrapping(b); });
  add("elementwise_mul", [](auto a, auto b) { return Wrapping(a) * Wrapping(b); });
  add(
      "elementwise_div", [](auto a, auto b) { return Divide(a, b); }, true);
  add(
      "elementwise_mod", [](auto a, auto b) { return Modulo(a, b); }, true);
  add("elementwise_pow", [](auto a, auto b) { return Power(a, b); });
  add("elementwise_max", [](auto a, auto b) { return Larger(a, b); });
  add("elementwise_min", [](auto a, auto b) { return Smaller(a, b); });
  add("equal", [](auto a, auto b) { return Equal(a, b); });
  add("not_equal", [](auto a, auto b) { return !Equal(a, b); });
  add("less_than", std::less());
  add("less_equal", std::less_equal());
  add("greater_than", std::greater());
  add("greater_equal", std::greater_equal());
  add("logical_and", std::logical_and());
  add("logical_or", std::logical_or());
  add("logical_xor", [](auto a, auto b) { return (a == 0) != (b == 0); });
  kernels.Add("logical_not", {BindNot, AllNative});
}

}  // namespace shakedown
