// Times our GEMM beside both of oneDNN's, in turns, on the shapes of a transformer's
// step.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "base/clock.h"
#include "ops/matmul/gemm_cpu.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/random_fill.h"
#include "runtime/parallel.h"
#include "tuner/format/rank_report.h"

namespace shakedown {
namespace {

constexpr int kTurns = 9;

std::function<void()> Primitive(const Gemm& gemm) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const auto memory = [&](const Matrix& matrix, int64_t rows, int64_t columns) {
    const auto tag =
        matrix.transposed ? dnnl::memory::format_tag::ba : dnnl::memory::format_tag::ab;
    return dnnl::memory({{rows, columns}, dnnl::memory::data_type::f32, tag}, engine,
                        const_cast<float*>(matrix.data));
  };
  const dnnl::memory a = memory(gemm.a, gemm.m, gemm.k);
  const dnnl::memory b = memory(gemm.b, gemm.k, gemm.n);
  const dnnl::memory c = memory({gemm.c}, gemm.m, gemm.n);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul product({engine, a.get_desc(), b.get_desc(), c.get_desc()});
#else
  const dnnl::matmul product(
      {dnnl::matmul::desc(a.get_desc(), b.get_desc(), c.get_desc()), engine});
#endif
  return [=, stream = dnnl::stream(engine)] {
    product.execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
  };
}

// The median GFLOP/s of ours, of dnnl_sgemm, and of the matmul primitive.
std::array<double, 3> Measure(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b) {
  std::vector<std::shared_ptr<std::byte>> buffers;
  const auto random_floats = [&](int64_t count) {
    auto* floats =
        reinterpret_cast<float*>(buffers.emplace_back(CpuDevice().Allocate(4 * count)).get());
    FillUniform({}, 0, -1, 1, std::span(floats, count));
    return floats;
  };
  const Gemm gemm{m,
                  n,
                  k,
                  {random_floats(m * k), transpose_a ? m : k, transpose_a},
                  {random_floats(k * n), transpose_b ? k : n, transpose_b},
                  random_floats(m * n),
                  n};
  float* const scratch = random_floats(ThreadCount() * GemmScratchFloats(m, n, k));
  const std::array<std::function<void()>, 3> runners = {
      [&] { ParallelGemm(gemm, scratch); },
      [&] {
        dnnl::sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k, 1, gemm.a.data,
                    gemm.a.stride, gemm.b.data, gemm.b.stride, 0, gemm.c, n);
      },
      Primitive(gemm)};

  const double flops = 2.0 * static_cast<double>(m * n * k);
  const auto repeats = static_cast<int>(std::ceil(1e9 / flops));
  std::array<std::vector<double>, 3> rates;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < runners.size(); ++i) {
      const double start = Now();
      for (int repeat = 0; repeat < repeats; ++repeat) runners[i]();
      rates[i].push_back(flops * repeats / (Now() - start) / 1e9);
    }
  }
  for (std::vector<double>& rate : rates) std::ranges::sort(rate);
  return {rates[0][kTurns / 2], rates[1][kTurns / 2], rates[2][kTurns / 2]};
}

void Main() {
  fmt::print("{}, {} threads; GFLOP/s\n\n", CpuDevice().Description(), ThreadCount());
  fmt::print(
      "| Rows, inputs, outputs | Matmul | Ours | `dnnl_sgemm` | oneDNN `matmul` "
      "|\n|---|---|---|---|---|\n");
  constexpr std::array<std::array<int64_t, 3>, 5> kLayers = {
      {{16, 64, 64}, {256, 1024, 1024}, {1024, 256, 1024}, {1024, 256, 8192}, {512, 768, 3072}}};
  for (const auto& [rows, inputs, outputs] : kLayers) {
    for (const auto& [name, rates] :
         {std::pair("forward", Measure(rows, outputs, inputs, false, false)),
          std::pair("input gradient", Measure(rows, inputs, outputs, false, true)),
          std::pair("weight gradient", Measure(inputs, outputs, rows, true, false))}) {
      fmt::print("| {}, {}, {} | {} | {:.0f} | {:.0f} | {:.0f} |\n", rows, inputs, outputs, name,
                 rates[0], rates[1], rates[2]);
    }
  }
}

}  // namespace
}  // namespace shakedown

int main() { shakedown::Main(); }
