#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/elementwise/binary_loop_cpu.h"
#include "ops/elementwise/family.h"

namespace shakedown {
namespace {

// Any data type, an element at a time. `divides` has integers checked for a zero divisor.
template <typename Function>
Kernel AnyTypeKernel(Function function, bool divides = false) {
  const auto bind = [=](const Binding& op) {
    return VisitDType(op.Type("X").dtype, [&](auto zero) -> Launch {
      using T = decltype(zero);
      using Out = std::conditional_t<std::is_same_v<decltype(function(zero, zero)), bool>, bool, T>;
      const std::span divisors(op.Data<T>("Y"),
                               divides && std::is_integral_v<T> ? op.Size("Y") : 0);
      return [=, loop = BinaryLoop(op), x = op.Data<T>("X"), y = op.Data<T>("Y"),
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

// Integers wrap round on overflow, as they do in Paddle, instead of being undefined.
template <typename T>
auto Wrapping(T number) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(number);
  } else {
    return number;
  }
}

template <typename T>
auto Divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(b) == -1 ? -Wrapping(a) : Wrapping(a / b);
  } else {
    return a / b;
  }
}

// The result takes the sign of the divisor, as in Python.
template <typename T>
auto Modulo(T a, T b) {
  const auto adjust = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if constexpr (std::is_integral_v<T>) {
    const auto divisor = static_cast<int64_t>(b);
    return adjust(divisor == -1 ? 0 : a % divisor, divisor);
  } else {
    return adjust(std::fmod(a, b), b);
  }
}

template <typename T>
auto Power(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return std::llrint(std::pow(a, b));
  } else {
    return std::pow(a, b);
  }
}

// Paddle calls floats equal within 1e-8.
template <typename T>
bool Equal(T a, T b) {
  return a == b || (std::is_floating_point_v<T> && std::abs(static_cast<double>(a - b)) < 1e-8);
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
  add("elementwise_max", [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; });
  add("elementwise_min", [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; });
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
