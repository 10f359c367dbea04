#include <cmath>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

// Attention from its definition, in double. `kept` is the dropout op's output for a tensor of ones.
std::vector<double> PlainAttention(const Tensors& qkv, bool causal,
                                   const std::vector<double>& kept) {
  const Shape& shape = qkv[0].type.shape;
  const int64_t queries = shape[1];
  const int64_t heads = shape[2];
  const int64_t width = shape[3];
  const int64_t keys = qkv[1].type.shape[1];
  const int64_t key_heads = qkv[1].type.shape[2];
  const std::vector<double> q = Numbers(qkv[0]);
  const std::vector<double> k = Numbers(qkv[1]);
  const std::vector<double> v = Numbers(qkv[2]);
  std::vector<double> out(q.size());
  for (int64_t row = 0; row < shape[0] * heads * queries; ++row) {
    const int64_t sample = row / queries / heads;
    const int64_t head = row / queries % heads;
    const auto at = [&](int64_t key) {
      return ((sample * keys + key) * key_heads + head / (heads / key_heads)) * width;
    };
    const int64_t query = ((sample * queries + row % queries) * heads + head) * width;
    std::vector<double> weights(causal ? row % queries + 1 : keys);
    double total = 0;
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      for (int64_t i = 0; i < width; ++i) weights[key] += q[query + i] * k[at(key) + i];
      total += weights[key] = std::exp(weights[key] / std::sqrt(width));
    }
    for (int64_t key = 0; key < std::ssize(weights); ++key) {
      for (int64_t i = 0; i < width; ++i) {
        out[query + i] += weights[key] / total * kept[row * keys + key] * v[at(key) + i];
      }
    }
  }
  return out;
}

TEST(Attention, MatchesItsDefinition) {
  int rows = 0;
  for (const OpRow& row : OpTable()) {
    if (row.values_suite != "Attention") continue;
    ++rows;
    const Program program = row.Build(Ops());
    const OpView op(program, program.ops.back());
    const Shape& q = op.Dims("Q");
    const Program mask = Parse(fmt::format(
        R"(fill_constant() {{shape={}, value=1}} -> (Out=%ones)
           dropout(X=%ones) {{dropout_prob={}, dropout_implementation="upscale_in_train"}} -> (Out=%kept)
           output %kept)",
        ToString(Shape{q[0], q[2], q[1], op.Dims("K")[1]}), op.Float("dropout_prob")));
    const std::vector<double> expected =
        PlainAttention(row.Inputs(), op.Bool("causal"), Numbers(Runner(mask).Step()[0]));
    EXPECT_TRUE(Close(Numbers(Runner(program).Step(row.Inputs())[0]), expected, 2e-6)) << row.text;
  }
  EXPECT_GT(rows, 0);
}

}  // namespace
}  // namespace shakedown
