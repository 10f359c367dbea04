// Checks our graphs with the real cuDNN, which can choose engines for a GPU that it is only told
// about. Nothing runs, so these tests say nothing about values.
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <set>

#include "graph/text_form.h"
#include "ops/attention/cuda/attention_cudnn.h"
#include "ops/conv/cuda/conv2d_cudnn.h"
#include "ops/cudnn/cudnn_calls.h"
#include "ops/cudnn/cudnn_engines.h"
#include "ops/cudnn/cudnn_status.h"
#include "ops/cudnn/cudnn_version.h"
#include "ops/op_table.h"
#include "ops/registries.h"
#include "tests/support/assertions.h"

// Without a GPU cuDNN's calls of cublasLtCreate leak. Its descriptors, ours to free, stay watched.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's name.
extern "C" const char* __lsan_default_suppressions() { return "leak:cublasLtCreate"; }

namespace shakedown::cuda {
namespace {

using Kind = CudnnProblem::Kind;
using Calls = std::vector<CudnnCall>;

constexpr std::array kHalfTypes = {DType::kBFloat16, DType::kFloat16};
constexpr std::array kAllTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat16};

struct Conv {
  int64_t in, out, size, window, stride;
  int64_t groups = 1;
};

// Each shape once, whichever convolution of a block has the stride.
std::vector<Conv> ResNet50() {
  std::vector<Conv> convs = {{3, 64, 224, 7, 2}, {64, 64, 56, 1, 1}};
  for (int64_t width = 64, size = 56; width <= 512; width *= 2, size /= 2) {
    convs.insert(convs.end(), {{width, width, size, 3, 1},
                               {width, 4 * width, size, 1, 1},
                               {4 * width, width, size, 1, 1}});
    if (width == 64) continue;
    convs.insert(convs.end(), {{2 * width, width, 2 * size, 1, 1},
                               {2 * width, width, 2 * size, 1, 2},
                               {width, width, 2 * size, 3, 2},
                               {2 * width, 4 * width, 2 * size, 1, 2}});
  }
  return convs;
}

class CudnnGraphs : public testing::Test {
 protected:
  void SetUp() override {
    const fs::path file = SharedPrograms().parent_path() / "reference/h100_device_properties.json";
    if (!fs::exists(file)) GTEST_SKIP() << file << " is absent";
    h100_ = {.properties = ReadFile(file), .sm_version = 90};
    // Attention's engines want a libcuda.so.1 even to be listed, and the stub goes by that name.
    ASSERT_NE(dlopen(SHAKEDOWN_CUDA_STUB, RTLD_NOW), nullptr) << dlerror();
    // cuDNN would load and unload NVRTC again and again, which leaks each time.
    ASSERT_NE(dlopen(SHAKEDOWN_NVRTC, RTLD_NOW), nullptr) << dlerror();
  }

  // Of every pass of a program's one op, the forward pass first.
  Calls CallsOf(Program program) const {
    program.outputs = Flatten(program.ops.back().outputs);
    const Differentiated both(ops_, {.program = program});
    Calls calls;
    const auto add = [&](const std::optional<CudnnCall>& call, const OpView& op) {
      if (!call) return;
      calls.push_back(*call);
      for (size_t i = 0; i < call->slots.size(); ++i) {
        EXPECT_EQ(op.Size(call->slots[i]), Elements(call->problem.tensors.at(i).dims));
      }
    };
    for (const Op& each : both.program.ops) {
      const OpView op(both.program, each);
      if (op.def().name.starts_with("scaled_dot_product_attention")) add(AttentionCall(op), op);
      if (op.def().name == "conv2d") add(ConvCall(op, Kind::kConv), op);
      if (op.def().name != "conv2d_grad") continue;
      add(ConvCall(op, Kind::kConvInputGradient), op);
      add(ConvCall(op, Kind::kConvFilterGradient), op);
    }
    return calls;
  }

  Calls ConvCalls(const Conv& conv, int64_t batch, DType dtype, bool channels_last = false) const {
    const Shape input = channels_last ? Shape{batch, conv.size, conv.size, conv.in}
                                      : Shape{batch, conv.in, conv.size, conv.size};
    const Shape filter = {conv.out, conv.in / conv.groups, conv.window, conv.window};
    const std::string text = fmt::format(
        "feed %x: {0}\nfeed %w: {1}\nconv2d(Input=%x, Filter=%w) {{strides=[{2},{2}], "
        "paddings=[{3},{3}], groups={4}, data_format=\"{5}\"}} -> ()",
        ToString(TensorType{dtype, input}), ToString(TensorType{dtype, filter}), conv.stride,
        conv.window / 2, conv.groups, channels_last ? "NHWC" : "NCHW");
    return CallsOf(ParseText(text, ops_));
  }

  Calls AttentionCalls(const TensorType& q, int64_t keys, std::string_view attributes,
                       int64_t group = 1) const {
    TensorType k = q;
    k.shape[2] /= group;
    k.shape[1] = keys;
    const std::string text = fmt::format(
        "feed %q: {0}\nfeed %k: {1}\nfeed %v: {1}\n"
        "scaled_dot_product_attention(Q=%q, K=%k, V=%v) {{{2}}} -> ()",
        ToString(q), ToString(k), attributes);
    return CallsOf(ParseText(text, ops_));
  }

  // Of both passes, for an op with these inputs beside Q, K and V, such as "Mask=f32[1,1,8,8]".
  Calls MaskedCalls(const Shape& q, int64_t key_heads, const std::string& inputs,
                    const std::string& attributes, int64_t position = 0,
                    int64_t pieces_of_keys = 1) const {
    const std::string k = shakedown::ToString(Shape{q[0], q[1] * pieces_of_keys, key_heads, q[3]});
    const std::string all = fmt::format("Q=bf16{}, K=bf16{}, V=bf16{}{}{}", shakedown::ToString(q),
                                        k, k, inputs.empty() ? "" : ", ", inputs);
    const std::string results =
        fmt::format("Out=bf16{0}, Out@GRAD=bf16{0}, LogSumExp=f32{1}", shakedown::ToString(q),
                    shakedown::ToString(Shape{q[0], q[2], q[1]}));
    Calls calls;
    for (const std::string& call :
         {fmt::format("({})", all), fmt::format("_grad({}, {})", all, results)}) {
      Program program =
          OpRow{.text = fmt::format("scaled_dot_product_attention{} {{{}}}", call, attributes)}
              .Build(ops_);
      if (!calls.empty()) program.ops.back().outputs.back().clear();
      calls.push_back(AttentionCall({program, program.ops.back()}, position).value_or(CudnnCall()));
    }
    return calls;
  }

  // An H100's properties under another compute capability.
  CudnnTarget WithCapability(int sm_version) const {
    CudnnTarget target = h100_;
    target.sm_version = sm_version;
    const std::string hopper = "\"deviceVer\":900";
    target.properties.replace(target.properties.find(hopper), hopper.size(),
                              fmt::format("\"deviceVer\":{}0", sm_version));
    return target;
  }

  Calls SmallConv() const { return ConvCalls({8, 16, 12, 3, 1}, 2, DType::kFloat32); }
  Calls SmallAttention() const {
    return AttentionCalls({DType::kBFloat16, {2, 128, 4, 64}}, 128, "causal=true");
  }

  // The budget must not cost us the engine that the library likes best. Attention's plans cannot
  // be built here, as that loads their kernels onto the GPU.
  void ExpectEngines(const Calls& calls, size_t passes) const {
    EXPECT_EQ(calls.size(), passes);
    for (const CudnnCall& call : calls) {
      SCOPED_TRACE(ToString(call.problem));
      std::vector<CudnnEngine> engines = EnginesFor(call.problem, h100_);
      ASSERT_FALSE(engines.empty());
      EXPECT_LE(engines.front().workspace_bytes, call.workspace_bytes) << engines.front().name;
      if (call.problem.is_attention()) continue;
      EXPECT_TRUE(std::ranges::any_of(engines, [&](CudnnEngine& engine) {
        try {
          return Build(engine, call.workspace_bytes);
        } catch (const Error& error) {
          // A few engines for convolutions load their kernels too.
          return static_cast<bool>(Contains(error.what(), "cuLibraryLoadData"));
        }
      }));
    }
  }

  bool IsRefused(const CudnnProblem& problem) const {
    try {
      return EnginesFor(problem, h100_).empty();
    } catch (const Error& error) {
      return error.type() == ErrorType::kExternal;
    }
  }

  const OpRegistry ops_ = AllOps();
  CudnnTarget h100_;
};

TEST_F(CudnnGraphs, ConvolutionsOfTheOpTableHaveEngines) {
  int rows = 0;
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused || row.name() != "conv2d") continue;
    ++rows;
    for (const DType dtype : kAllTypes) ExpectEngines(CallsOf(row.Build(ops_, "", dtype)), 3);
  }
  EXPECT_GT(rows, 0);
}

TEST_F(CudnnGraphs, AttentionOfTheOpTableHasEnginesWhereItApplies) {
  int rows = 0;
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused || row.name() != "scaled_dot_product_attention") continue;
    ++rows;
    for (const DType dtype : kAllTypes) {
      const Program program = row.Build(ops_, "", dtype);
      const OpView op(program, program.ops.back());
      const bool applies =
          dtype != DType::kFloat32 && op.Dims("Q")[3] % 8 == 0 && !op.Bool("portable_dropout");
      // Here a mask wants its gradient, which cuDNN is not asked for.
      ExpectEngines(CallsOf(program), !applies ? 0 : op.Has("Mask") ? 1 : 2);
    }
  }
  EXPECT_GT(rows, 0);
}

TEST_F(CudnnGraphs, ResNet50HasEngines) {
  for (const Conv& conv : ResNet50()) {
    for (const DType dtype : kAllTypes) ExpectEngines(ConvCalls(conv, 32, dtype), 3);
  }
}

TEST_F(CudnnGraphs, SlowResNet50HasEnginesWithChannelsLast) {
  if (std::getenv("SHAKEDOWN_SLOW_TESTS") == nullptr) GTEST_SKIP() << "it takes over a minute";
  for (const Conv& conv : ResNet50()) {
    for (const DType dtype : kAllTypes) ExpectEngines(ConvCalls(conv, 256, dtype, true), 3);
  }
}

TEST_F(CudnnGraphs, ResNet50HasEnginesWithTf32) {
  h100_.tf32 = true;
  for (const Conv& conv : ResNet50()) ExpectEngines(ConvCalls(conv, 4, DType::kFloat32), 3);
}

TEST_F(CudnnGraphs, GroupedConvolutionsHaveEngines) {
  for (const Conv& conv :
       {Conv{32, 32, 112, 3, 1, 32}, Conv{240, 240, 28, 5, 2, 240}, Conv{128, 128, 56, 3, 1, 32}}) {
    for (const DType dtype : kAllTypes) {
      for (const bool last : {false, true}) ExpectEngines(ConvCalls(conv, 32, dtype, last), 3);
    }
  }
}

TEST_F(CudnnGraphs, Gpt2HasEngines) {
  for (const DType dtype : kHalfTypes) {
    for (const int64_t heads : {12, 16, 20, 25}) {
      ExpectEngines(AttentionCalls({dtype, {8, 1024, heads, 64}}, 1024, "causal=true"), 2);
    }
  }
}

TEST_F(CudnnGraphs, Llama3HasEnginesAndAWorkspaceThatIsLinearForLongSequences) {
  for (const int64_t length : {2048, 8192, 32768}) {
    const TensorType q{DType::kBFloat16, {1, length, 32, 128}};
    const Calls calls = AttentionCalls(q, length, "causal=true", 4);
    ExpectEngines(calls, 2);
    EXPECT_EQ(calls.back().problem.deterministic, length == 2048);
    EXPECT_LE(calls.back().workspace_bytes, int64_t{2} << 30);
    const Calls repeatable = AttentionCalls(q, length, "causal=true, deterministic=true", 4);
    ExpectEngines(repeatable, 2);
    EXPECT_TRUE(repeatable.back().problem.deterministic);
  }
}

TEST_F(CudnnGraphs, Gpt2BertAndLlamaHaveEnginesWithEachKindOfMask) {
  const CudnnTarget ampere = WithCapability(80);
  for (const auto& [q, key_heads] : {std::pair(Shape{16, 1024, 12, 64}, 12),
                                     {{32, 512, 12, 64}, 12},
                                     {{1, 8192, 32, 128}, 8},
                                     {{2, 4000, 28, 128}, 4},
                                     {{1, 32768, 32, 128}, 8},
                                     {{2, 8192, 12, 64}, 12},
                                     {{8, 1024, 9, 64}, 3}}) {
    const std::string bounds = fmt::format("i32[{},{}]", q[0], q[1]);
    const std::string padding = "EndQuery=" + bounds;
    const std::vector<std::pair<std::string, std::string>> kinds = {
        {"", "causal=true, dropout_prob=0.1"},
        {"", "causal=true, window=256, scale=0.1"},
        {"", "window=128"},
        {"", "causal=true, window=256, softcap=50"},
        {padding, "dropout_prob=0.1"},
        {padding, "causal=true"},
        {fmt::format("FirstQuery={}, {}", bounds, padding), "causal=true"},
        {fmt::format("Mask=f32[{},1,1,{}]", q[0], q[1]), "dropout_prob=0.1"},
        {fmt::format("Mask=f32[1,1,{0},{0}]", q[1]), "causal=false"}};
    for (const auto& [inputs, attributes] : kinds) {
      for (const CudnnCall& call : MaskedCalls(q, key_heads, inputs, attributes)) {
        for (const CudnnTarget& target : {ampere, h100_}) {
          std::string refusal;
          const std::vector<CudnnEngine> engines = EnginesFor(call.problem, target, &refusal);
          SCOPED_TRACE(fmt::format("sm_{}, {}", target.sm_version, ToString(call.problem)));
          ASSERT_FALSE(engines.empty()) << refusal;
          EXPECT_LE(engines.front().workspace_bytes, call.workspace_bytes);
        }
      }
    }
  }
}

// Rank 1 of 4, on its early half of the queries. Hop 1 brings the piece just before that.
TEST_F(CudnnGraphs, TheBlocksOfContextParallelismHaveEngines) {
  const std::string documents = "EndQuery=i32[2,32768]";
  for (const auto& [block, pieces] :
       {std::pair("cp_hop=-1", 8), {"cp_hop=0, key_half=0", 1}, {"cp_hop=1, key_half=0", 1}}) {
    for (const auto& [inputs, mask] : {std::pair<std::string, const char*>("", "window=0"),
                                       {"", "window=1024"},
                                       {documents, "window=0"},
                                       {documents, "window=1024"}}) {
      const std::string attributes =
          fmt::format("causal=true, cp_size=4, query_half=0, {}, {}", block, mask);
      for (const CudnnCall& call :
           MaskedCalls({2, 4096, 16, 128}, 4, inputs, attributes, 1, pieces)) {
        for (const CudnnTarget& target : {WithCapability(80), h100_}) {
          std::string refusal;
          const std::vector<CudnnEngine> engines = EnginesFor(call.problem, target, &refusal);
          SCOPED_TRACE(fmt::format("sm_{}, {}", target.sm_version, ToString(call.problem)));
          ASSERT_FALSE(engines.empty()) << refusal;
          EXPECT_LE(engines.front().workspace_bytes, call.workspace_bytes);
        }
      }
    }
  }
}

TEST_F(CudnnGraphs, OtherAttentionHasEngines) {
  for (const DType dtype : kHalfTypes) {
    ExpectEngines(AttentionCalls({dtype, {32, 512, 12, 64}}, 512, "causal=false"), 2);
    ExpectEngines(AttentionCalls({dtype, {1, 4096, 32, 128}}, 4096, "causal=true"), 2);
    ExpectEngines(AttentionCalls({dtype, {3, 101, 3, 24}}, 101, "causal=true"), 2);
    ExpectEngines(AttentionCalls({dtype, {2, 7, 4, 8}}, 19, "causal=false"), 2);
    ExpectEngines(AttentionCalls({dtype, {1, 300, 2, 256}}, 300, "causal=true"), 2);
  }
}

// The frontend prescribes the engine of Blackwell's deterministic gradient, with no heuristics.
TEST_F(CudnnGraphs, AttentionHasEnginesOnBlackwell) {
  const CudnnTarget blackwell = WithCapability(100);
  for (const int64_t width : {64, 128}) {
    for (const CudnnCall& call :
         AttentionCalls({DType::kBFloat16, {2, 1024, 8, width}}, 1024, "causal=true")) {
      std::string refusal;
      const std::vector<CudnnEngine> engines = EnginesFor(call.problem, blackwell, &refusal);
      ASSERT_FALSE(engines.empty()) << ToString(call.problem) << ": " << refusal;
      EXPECT_LE(engines.front().workspace_bytes, call.workspace_bytes) << ToString(call.problem);
    }
  }
}

TEST_F(CudnnGraphs, Fp32UsesTensorCoresOnlyWithTf32) {
  for (const CudnnCall& call : ConvCalls({64, 64, 56, 3, 1}, 32, DType::kFloat32)) {
    CudnnTarget rounding = h100_;
    rounding.tf32 = true;
    const std::string fastest = EnginesFor(call.problem, rounding).at(0).name;
    const std::vector<CudnnEngine> exact = EnginesFor(call.problem, h100_);
    EXPECT_FALSE(exact.empty());
    EXPECT_EQ(std::ranges::count(exact, fastest, &CudnnEngine::name), 0) << fastest;
  }
}

TEST_F(CudnnGraphs, AnEngineKeepsItsName) {
  const CudnnProblem problem = SmallConv().at(0).problem;
  const auto names = [&] {
    Strings found;
    for (const CudnnEngine& engine : EnginesFor(problem, h100_)) found.push_back(engine.name);
    return found;
  };
  const Strings first = names();
  EXPECT_GT(first.size(), 1);
  EXPECT_EQ(std::set(first.begin(), first.end()).size(), first.size());
  EXPECT_EQ(names(), first);
}

TEST_F(CudnnGraphs, AnEngineIsNotBuiltInTooLittleWorkspace) {
  const CudnnCall call = ConvCalls({64, 64, 56, 3, 1}, 32, DType::kBFloat16).at(0);
  CudnnEngine engine = EnginesFor(call.problem, h100_).at(0);
  ASSERT_GT(engine.workspace_bytes, 0);
  EXPECT_FALSE(Build(engine, engine.workspace_bytes - 1));
  EXPECT_TRUE(Build(engine, engine.workspace_bytes));
}

TEST_F(CudnnGraphs, SmallOpsGetLittleWorkspace) {
  for (const Calls& calls : {SmallConv(), SmallAttention()}) {
    for (const CudnnCall& call : calls) EXPECT_LT(call.workspace_bytes, 1 << 20);
  }
}

TEST_F(CudnnGraphs, MismatchedShapesAreRefused) {
  // One more of a dimension, in a tensor that is still packed.
  const auto grown = [](CudnnProblem problem, int position, int dim) {
    CudnnTensor& tensor = problem.tensors.at(position);
    const int64_t whole = tensor.strides[dim] * tensor.dims[dim];
    for (int64_t& stride : tensor.strides) {
      if (stride >= whole) stride = stride / tensor.dims[dim] * (tensor.dims[dim] + 1);
    }
    ++tensor.dims[dim];
    return problem;
  };
  for (const Calls& calls : {SmallConv(), SmallAttention()}) {
    for (const CudnnCall& call : calls) {
      SCOPED_TRACE(ToString(call.problem));
      EXPECT_FALSE(IsRefused(call.problem));
      for (int dim = 0; dim < 3; ++dim) EXPECT_TRUE(IsRefused(grown(call.problem, 2, dim))) << dim;
    }
  }
  EXPECT_ERROR(kExternal, "CUDNN_STATUS_BAD_PARAM",
               EnginesFor(grown(SmallConv().at(0).problem, CudnnProblem::kOutput, 2), h100_));
}

TEST_F(CudnnGraphs, WhatTheLibraryWronglyAcceptsIsRefused) {
  for (const CudnnCall& call : SmallAttention()) {
    for (const int64_t stride : {32, 65, 68}) {
      CudnnProblem problem = call.problem;
      problem.tensors[CudnnProblem::kK].strides[1] = stride;
      EXPECT_ERROR(kExternal, "gaps or overlaps", EnginesFor(problem, h100_));
    }
    CudnnProblem problem = call.problem;
    problem.tensors[CudnnProblem::kLogSumExp].dtype = DType::kBFloat16;
    EXPECT_ERROR(kExternal, "wrong type", EnginesFor(problem, h100_));
  }
}

TEST_F(CudnnGraphs, WhatIsNotSupportedHasNoEngines) {
  const Calls calls = AttentionCalls({DType::kBFloat16, {2, 1, 4, 64}}, 1, "causal=false");
  EXPECT_TRUE(EnginesFor(calls.at(1).problem, h100_).empty());
  EXPECT_TRUE(AttentionCalls({DType::kBFloat16, {2, 8, 4, 264}}, 8, "causal=false").empty());
}

TEST_F(CudnnGraphs, EveryTensorGetsAnAlignedAddress) {
  alignas(256) std::array<std::byte, 8192> memory{};
  for (const Calls& calls : {SmallConv(), SmallAttention()}) {
    for (const CudnnCall& call : calls) {
      const CudnnEngine engine = EnginesFor(call.problem, h100_).at(0);
      const auto& arguments = engine.graph->arguments;
      std::vector<std::byte*> tensors;
      for (int i = 0; i < std::ssize(call.problem.tensors); ++i) {
        EXPECT_EQ(std::ranges::count(arguments, i, &BuiltGraph::Argument::tensor), 1);
        tensors.push_back(&memory.at(i * kCudnnAlignment));
      }
      EXPECT_NE(PackAddresses(engine, tensors, &memory[256]), nullptr);
      tensors.back() += 2;
      EXPECT_ERROR(kExternal, "multiples of 16", PackAddresses(engine, tensors, &memory[256]));
    }
  }
}

TEST_F(CudnnGraphs, AnEngineKeepsTheScaleOfTheScores) {
  for (const CudnnCall& call : SmallAttention()) {
    const CudnnEngine engine = EnginesFor(call.problem, h100_).at(0);
    EXPECT_TRUE(std::ranges::any_of(engine.graph->arguments, [](const auto& argument) {
      return argument.scalar != nullptr && *static_cast<const float*>(argument.scalar) == 0.125F;
    }));
  }
}

TEST(CudnnStatus, HasAClass) {
  EXPECT_TRUE(CudnnSupports(CUDNN_STATUS_SUCCESS, "testing"));
  EXPECT_FALSE(CudnnSupports(CUDNN_STATUS_NOT_SUPPORTED_SHAPE, "testing"));
  EXPECT_ERROR(kExternal, "while testing", CheckCudnn(CUDNN_STATUS_NOT_SUPPORTED, "testing"));
  const std::vector<std::pair<cudnnStatus_t, ErrorType>> classes = {
      {CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED, ErrorType::kResourceExhausted},
      {CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, ErrorType::kResourceExhausted},
      {CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH, ErrorType::kUnavailable},
      {CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE, ErrorType::kUnavailable},
      {CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER, ErrorType::kUnavailable},
      {CUDNN_STATUS_BAD_PARAM, ErrorType::kExternal}};
  for (const auto& each : classes) {
    EXPECT_TRUE(Throws(each.second, "why", [&] { CudnnSupports(each.first, "testing", "why"); }));
  }
}

TEST(CudnnVersion, IsTheLibrarys) {
  std::array<int, 3> parts{};
  for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
    ASSERT_EQ(cudnnGetProperty(part, &parts.at(part)), CUDNN_STATUS_SUCCESS);
  }
  EXPECT_EQ(CudnnVersion(), fmt::format("{}.{}.{}", parts[0], parts[1], parts[2]));
}

}  // namespace
}  // namespace shakedown::cuda
