#include <cmath>
#include <numeric>

#include "graph/builder.h"
#include "ops/backend.h"
#include "tests/support/assertions.h"
#include "tests/support/json_command.h"
#include "tests/support/runner.h"
#include "tuner/doctor/row_runs.h"
#include "tuner/doctor/self_test.h"

namespace shakedown {
namespace {

// The attention op of a program that has only that op, from its definition and in double.
class PlainAttention {
 public:
  explicit PlainAttention(const FedProgram& fed)
      : fed_(fed), op_(fed.program, fed.program.ops.back()) {
    const Shape& out = op_.Dims("Out");
    const Program ones = Parse(fmt::format(
        R"(fill_constant() {{shape={}, value=1}} -> (Out=%ones)
           dropout(X=%ones) {{dropout_prob={}, dropout_implementation="upscale_in_train"}} -> (Out=%kept)
           output %kept)",
        ToString(Shape{out[0], out[2], out[1], keys_}), op_.Float("dropout_prob")));
    kept_ = Runner(ones).Step()[0];
  }

  std::vector<double> Result() const {
    const Shape& shape = op_.Dims("Out");
    std::vector<double> out;
    for (int64_t row = 0; row < Elements(shape, 0, 3); ++row) {
      const int64_t sample = row / shape[2] / shape[1];
      const int64_t query = row / shape[2] % shape[1];
      const int64_t head = row % shape[2];
      std::vector<double> weights(keys_);
      for (int64_t key = 0; key < keys_; ++key)
        weights[key] = std::exp(Score(sample, head, query, key));
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (int64_t i = 0; i < shape[3]; ++i) {
        double sum = 0;
        for (int64_t key = 0; key < keys_; ++key)
          sum += weights[key] * At(kept_, {sample, head, query, key}) *
                 OfKey(1, {sample, key, head, i});
        out.push_back(total == 0 ? 0 : sum / total);
      }
    }
    return out;
  }

 private:
  // A dimension of size 1 is broadcast.
  static double At(const HostTensor& tensor, const Ints& index) {
    int64_t offset = 0;
    for (size_t i = 0; i < index.size(); ++i)
      offset = offset * tensor.type.shape[i] + index[i] % tensor.type.shape[i];
    return tensor.At(offset);
  }
  double At(const char* slot, const Ints& index) const {
    const Values& feeds = fed_.program.feeds;
    return At(fed_.feeds[std::ranges::find(feeds, op_.Operand(slot)) - feeds.begin()], index);
  }

  // An element of K (0) or V (1), given a head of Q.
  double OfKey(int which, Ints index) const {
    const int64_t heads = op_.Dims("Out")[2];
    const int64_t key_heads = op_.Has("K") ? op_.Dims("K")[2] : op_.Int("packed_key_heads");
    index[2] /= heads / key_heads;
    if (op_.Has("K")) return At(which == 0 ? "K" : "V", index);
    index[2] += heads + which * key_heads;
    return At("Q", index);
  }

  double Score(int64_t sample, int64_t head, int64_t query, int64_t key) const {
    const int64_t window = op_.Int("window");
    if ((op_.Bool("causal") && key > query) || (window > 0 && std::abs(key - query) >= window) ||
        (op_.Has("FirstQuery") && static_cast<double>(query) < At("FirstQuery", {sample, key})) ||
        (op_.Has("EndQuery") && static_cast<double>(query) >= At("EndQuery", {sample, key})))
      return -INFINITY;
    const int64_t width = op_.Dims("Q")[3];
    double score = 0;
    for (int64_t i = 0; i < width; ++i)
      score += At("Q", {sample, query, head, i}) * OfKey(0, {sample, key, head, i});
    score *= op_.Real("scale") != 0 ? op_.Real("scale") : 1 / std::sqrt(width);
    if (const double cap = op_.Real("softcap"); cap != 0) score = cap * std::tanh(score / cap);
    return op_.Has("Mask") ? score + At("Mask", {sample, head, query, key}) : score;
  }

  const FedProgram& fed_;
  OpView op_;
  int64_t keys_ = op_.Dims(op_.Has("K") ? "K" : "Q")[1];
  HostTensor kept_;
};

TEST(Attention, MatchesItsDefinition) {
  int rows = 0;
  for (const OpRow& row : OpTable()) {
    if (row.values_suite != "Attention") continue;
    ++rows;
    const FedProgram fed{row.Build(Ops()), row.Inputs()};
    EXPECT_TRUE(
        Close(Numbers(Runner(fed.program).Step(fed.feeds)[0]), PlainAttention(fed).Result(), 4e-6))
        << row.text;
  }
  EXPECT_GT(rows, 0);
}

constexpr int64_t kLength = 160;

// Documents of 50 tokens, which leave whole blocks of keys unseen. The last is all padding.
FedProgram PackedDocuments(DType dtype) {
  const OpRow row{
      .text =
          "scaled_dot_product_attention(Q=f32[1,160,2,8], K=f32[1,160,1,8], V=f32[1,160,1,8], "
          "FirstQuery=i32[1,160], EndQuery=i32[1,160]) {causal=true}"};
  FedProgram fed = row.Variants(Ops(), dtype).front();
  for (int32_t i = 0; i < kLength; ++i) {
    fed.feeds[3].As<int32_t>()[i] = i / 50 * 50;
    fed.feeds[4].As<int32_t>()[i] = i < 150 ? i / 50 * 50 + 50 : 0;
  }
  return fed;
}

// A mask that hides the first 40 queries' keys with -infinity, and the next 40's with -1e9.
FedProgram FullyMaskedRows(DType dtype) {
  const OpRow row{
      .text =
          "scaled_dot_product_attention(Q=f32[1,160,2,8], K=f32[1,160,1,8], V=f32[1,160,1,8], "
          "Mask=f32[1,1,160,160])"};
  FedProgram fed = row.Variants(Ops(), dtype).front();
  const std::span<float> mask = fed.feeds[3].As<float>();
  std::ranges::fill(mask.first(80 * kLength), -1e9F);
  std::ranges::fill(mask.first(40 * kLength), -INFINITY);
  return fed;
}

// Without the gradient of a mask, which would keep it from cuDNN. The outputs are Out and then the
// gradients of Q, K and V, for a gradient of Out that is the last feed.
FedProgram WithGradient(FedProgram fed) {
  const Op forward = fed.program.ops.back();
  Builder builder(Ops(), fed.program);
  const TensorType out = builder.TypeOf(forward.outputs[0][0]);
  fed.feeds.push_back(fed.feeds[0]);
  Arguments inputs = {{"Out", forward.outputs[0]},
                      {"LogSumExp", forward.outputs[1]},
                      {"Out@GRAD", builder.Feed("dout", out)}};
  for (size_t i = 0; i < forward.inputs.size(); ++i)
    inputs.emplace_back(forward.def->inputs[i].name, forward.inputs[i]);
  const Values gradients = Flatten(
      builder.Add("scaled_dot_product_attention_grad", inputs, forward.attributes).op().outputs);
  fed.program = std::move(builder).Finish();
  fed.program.outputs = forward.outputs[0];
  std::ranges::copy(gradients, std::back_inserter(fed.program.outputs));
  return fed;
}

// Out is linear in V, so Out . Out@GRAD equals V . V@GRAD if both passes have the same weights.
void ExpectSameWeightsInBothPasses(const FedProgram& fed, const Tensors& results,
                                   double tolerance) {
  const auto dot = [](const HostTensor& a, const HostTensor& b) {
    const std::vector<double> numbers = Numbers(a);
    return std::inner_product(numbers.begin(), numbers.end(), Numbers(b).begin(), 0.0);
  };
  EXPECT_NEAR(dot(results[0], fed.feeds.back()), dot(results[3], fed.feeds[2]), tolerance);
}

TEST(Attention, SkipsOtherDocumentsAndGivesZerosWhereNothingIsSeen) {
  const FedProgram fed = PackedDocuments(DType::kFloat32);
  const std::vector<double> out = Numbers(Runner(fed.program).Step(fed.feeds)[0]);
  EXPECT_TRUE(Close(out, PlainAttention(fed).Result(), 4e-6));
  EXPECT_EQ(out.back(), 0);
  for (const FedProgram& each : {WithGradient(fed), WithGradient(FullyMaskedRows(DType::kFloat32))})
    ExpectSameWeightsInBothPasses(each, Runner(each.program).Step(each.feeds), 1e-4);
}

using EmulatedAttention = JsonCommandTest;

TEST_F(EmulatedAttention, TreatsRowsThatSeeNothingAsTheCpuDoes) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const Backend gpu = CudaBackend({});
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
    for (const FedProgram& fed :
         {WithGradient(PackedDocuments(dtype)), WithGradient(FullyMaskedRows(dtype))}) {
      const Tensors expected = RunApart(fed, CpuBackend());
      const Tensors actual = RunPlanned(fed, gpu);
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(Close(Numbers(actual[i]), Numbers(expected[i]),
                          dtype == DType::kFloat32 ? 2e-3 : 3e-2, 1))
            << i;
    }
    EXPECT_EQ(gpu.device->Fallbacks().empty(), dtype == DType::kBFloat16);
  }
}

TEST_F(EmulatedAttention, DropsTheSameWeightsInBothPassesWhicheverCudnnRefuses) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const Backend gpu = CudaBackend({});
  // With one key, the frontend takes the forward pass and refuses the gradient.
  for (const auto& [shape, refusals] : {std::pair("[2,24,2,8]", 0), {"[48,1,2,8]", 2}}) {
    const OpRow row{.text =
                        fmt::format("scaled_dot_product_attention(Q=f32{0}, K=f32{0}, V=f32{0}) "
                                    "{{causal=true, dropout_prob=0.5}}",
                                    shape)};
    const FedProgram fed = WithGradient(row.Variants(Ops(), DType::kFloat16).front());
    const Tensors results = RunPlanned(fed, gpu);
    ExpectSameWeightsInBothPasses(fed, results, 0.03);
    EXPECT_EQ(gpu.device->Fallbacks().size(), refusals);
  }
}

}  // namespace
}  // namespace shakedown
