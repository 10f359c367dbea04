#include "runtime/launch_fusion.h"

#include <algorithm>
#include <random>

#include "graph/builder.h"
#include "runtime/fusible.h"
#include "runtime/parallel.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

// Products, convolutions and batch norms between chains of elementwise ops. Values die young, so
// the plan reuses their bytes in every way that it can.
Program RandomLayers(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](size_t limit) { return static_cast<int64_t>(random() % limit); };
  // Some are past a block's depth and width, and some large enough for a convolution's product.
  const int64_t channels = 2 + below(6);
  const Shape shape = {1 + below(4), channels, 1 + below(9), 1 + below(seed % 4 == 0 ? 600 : 90)};
  Builder builder(Ops());
  const auto feed = [&](const Shape& dims) {
    return builder.Feed(fmt::format("in{}", builder.program().feeds.size()),
                        {DType::kFloat32, dims});
  };
  Values pool = {feed(shape)};
  for (int64_t left = 5 + below(15); left > 0; --left) {
    const ValueId x = below(4) == 0 ? pool[below(pool.size())] : pool.back();
    const ValueId other = pool[below(pool.size())];
    const auto norm = [&] {
      const ValueId variance = builder.Emit("square", {{"X", feed({channels})}});
      return builder.Emit("batch_norm",
                          {{"X", x},
                           {"Scale", feed({channels})},
                           {"Bias", feed({channels})},
                           {"Mean", feed({channels})},
                           {"Variance", variance}},
                          {{"is_test", below(2) == 0}, {"epsilon", 0.5}});
    };
    const auto with = [&](const char* op, ValueId y, const Attributes& attributes = {}) {
      return builder.Emit(op, {{"X", x}, {"Y", y}}, attributes);
    };
    const std::vector<std::function<ValueId()>> choices = {
        [&] {
          return with("matmul_v2", feed({shape[3], shape[3]}), {{"trans_y", below(2) == 0}});
        },
        [&] {
          return builder.Emit("matmul_v2", {{"X", feed({shape[2], shape[2]})}, {"Y", x}});
        },
        [&] {
          return builder.Emit("conv2d",
                              {{"Input", x}, {"Filter", feed({channels, channels, 1, 1})}});
        },
        norm,
        [&] { return with("elementwise_add", feed({shape[3]})); },
        [&] {
          return with("elementwise_mul", feed({channels}), {{"axis", 1}});
        },
        [&] { return with("elementwise_sub", other); },
        [&] {
          return builder.Emit("sum", {{"X", Values{x, other, x}}});
        },
        [&] {
          return builder.Emit("scale", {{"X", x}}, {{"scale", 0.25}});
        },
        [&] {
          return builder.Emit("reshape2", {{"X", x}}, {{"shape", shape}});
        },
        [&] {
          return builder.Emit(below(2) == 0 ? "gelu" : "tanh", {{"X", x}});
        },
        [&] {
          return builder.Emit("gelu_grad", {{"X", other}, {"Out@GRAD", x}});
        }};
    pool.push_back(choices[below(choices.size())]());
  }
  builder.Output(pool.back());
  builder.Output(pool[1 + below(pool.size() - 1)]);
  return std::move(builder).Finish();
}

Tensors OutputsOf(const Program& program, const KernelRegistry& kernels, bool fuses) {
  ExecutionPlan plan = PlanExecution({}, program, kernels);
  plan.main.fuses = fuses;
  CpuDevice device;
  const Resources resources;
  Executor executor(plan, device, resources, 0);
  for (const ValueId feed : program.feeds)
    executor.main().Write(feed, RandomTensor(program.type(feed), feed));
  executor.RunStep(0);
  Tensors outputs;
  for (const ValueId output : program.outputs) outputs.push_back(executor.main().Read(output));
  return outputs;
}

TEST(Fusion, ChangesNoBitOfRandomPrograms) {
  ForEachInstructionSet([](const std::string& name, const KernelRegistry& kernels) {
    for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
      SetThreadCount(1 + static_cast<int>(seed % 3));
      const Program program = RandomLayers(seed);
      const Tensors fused = OutputsOf(program, kernels, true);
      const Tensors apart = OutputsOf(program, kernels, false);
      for (size_t i = 0; i < fused.size(); ++i)
        EXPECT_TRUE(Close(Numbers(fused[i]), Numbers(apart[i]), 0)) << name << ToText(program);
    }
  });
}

TEST(Fusion, JoinsNeighboursUnlessOneWritesWhatAnotherStillReads) {
  std::array<float, 8> memory{};
  const auto floats = [&](size_t first) {
    return std::as_bytes(std::span(memory).subspan(first, 4));
  };
  // The second reads the first one's result, and writes at `target`.
  const auto log_of = [&](size_t target) {
    std::string log;
    const std::vector<Launch> launches = {Producer{memory.data(), 4,
                                                   [&](const RangeWork* then) {
                                                     for (const int64_t begin : {0, 2}) {
                                                       log += "p";
                                                       if (then != nullptr)
                                                         (*then)(begin, begin + 2);
                                                     }
                                                   }},
                                          Pointwise{4, 1, [&](int64_t begin, int64_t end) {
                                                      log += fmt::format("[{},{})", begin, end);
                                                    }}};
    std::vector<StreamWork> work = {
        {.footprint = {{floats(4)}, {floats(0)}}, .launch = launches[0]},
        {.footprint = {{floats(0)}, {floats(target)}}, .launch = launches[1]}};
    std::vector<size_t> launched_by = {0, 1};
    FuseLaunches(std::vector<Task>(2), launches, std::vector<Footprint>(2), work, launched_by);
    for (const StreamWork& each : work) {
      if (each.launch) each.launch();
    }
    return log;
  };
  EXPECT_EQ(log_of(0), "p[0,2)p[2,4)");
  EXPECT_EQ(log_of(4), "pp[0,4)");
  EXPECT_EQ(log_of(1), "pp[0,4)");
}

}  // namespace
}  // namespace shakedown
