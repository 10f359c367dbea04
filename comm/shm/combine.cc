#include "comm/shm/combine.h"

#include <algorithm>
#include <array>

#include "graph/half_float.h"

namespace shakedown {
namespace {

template <typename T>
struct Unchanged {
  static T ToFloat(T number) { return number; }
  static T FromFloat(T number) { return number; }
};

template <typename Stored, typename Format, typename Operation>
void CombineWith(std::span<const std::byte* const> terms, Stored* out, int64_t count,
                 const Operation& operation) {
  const auto term = [&](size_t i) { return reinterpret_cast<const Stored*>(terms[i]); };
  if (terms.size() == 1) return static_cast<void>(std::copy_n(term(0), count, out));
  constexpr int64_t kRun = 1024;
  std::array<decltype(Format::ToFloat(*out)), kRun> partial{};
  for (int64_t begin = 0; begin < count; begin += kRun) {
    const int64_t run = std::min(kRun, count - begin);
    const Stored* next = term(0) + begin;
#pragma omp simd
    for (int64_t i = 0; i < run; ++i) partial[i] = Format::ToFloat(next[i]);
    for (size_t member = 1; member + 1 < terms.size(); ++member) {
      next = term(member) + begin;
#pragma omp simd
      for (int64_t i = 0; i < run; ++i)
        partial[i] = operation(partial[i], Format::ToFloat(next[i]));
    }
    next = term(terms.size() - 1) + begin;
#pragma omp simd
    for (int64_t i = 0; i < run; ++i) {
      out[begin + i] = Format::FromFloat(operation(partial[i], Format::ToFloat(next[i])));
    }
  }
}

template <typename T>
T WrappingSum(T x, T y) {
  using Bits = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(static_cast<Bits>(x) + static_cast<Bits>(y));
}

template <typename Stored, typename Format>
void CombineAs(std::span<const std::byte* const> terms, std::byte* out, int64_t count,
               Reduction reduction) {
  using T = decltype(Format::ToFloat(Stored()));
  const auto with = [&](auto operation) {
    CombineWith<Stored, Format>(terms, reinterpret_cast<Stored*>(out), count, operation);
  };
  // `x != x` keeps a NaN.
  // NOLINTBEGIN(misc-redundant-expression)
  if (reduction == Reduction::kSum) with([](T x, T y) { return WrappingSum(x, y); });
  if (reduction == Reduction::kMax) with([](T x, T y) { return x > y || x != x ? x : y; });
  if (reduction == Reduction::kMin) with([](T x, T y) { return x < y || x != x ? x : y; });
  // NOLINTEND(misc-redundant-expression)
}

}  // namespace

void Combine(std::span<const std::byte* const> terms, std::byte* out, int64_t count, DType dtype,
             Reduction reduction) {
  if (IsHalfPrecision(dtype)) {
    return VisitHalf(dtype, [&]<typename Format>(Format) {
      CombineAs<uint16_t, Format>(terms, out, count, reduction);
    });
  }
  VisitDType(dtype,
             [&]<typename T>(T) { CombineAs<T, Unchanged<T>>(terms, out, count, reduction); });
}

}  // namespace shakedown
