// Batched matmuls, and attention as one operation.

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "tests/emulator/cudnn/kernels.h"

namespace emulator::cudnn {
namespace {

// Turns scaled scores into probabilities, and returns the logarithm of the sum of exponentials.
float Softmax(std::span<float> row, float scale) {
  for (float& score : row) score *= scale;
  const float largest = std::ranges::max(row);
  float sum = 0;
  for (float& score : row) {
    score = std::exp(score - largest);
    sum += score;
  }
  for (float& score : row) score /= sum;
  return largest + std::log(sum);
}

}  // namespace

Values Matmul(const Operation& op, const Values& a, const Values& b) {
  const Dims& dims = op.outputs[0].dims;
  const int64_t m = dims[dims.size() - 2], n = dims.back(), k = op.inputs[0].dims.back();
  const auto batch_of = [](const Dims& whole) { return Dims(whole.begin(), whole.end() - 2); };
  const Dims a_batch = batch_of(op.inputs[0].dims), b_batch = batch_of(op.inputs[1].dims);
  Values c(Count(dims));
  float* out = c.data();
  // Without the last axis, each matrix counts as one row.
  ForEachRow(Dims(dims.begin(), dims.end() - 1), [&](const Dims& index) {
    AddProduct(m, n, k, {&a[SharedOffset(index, dims, a_batch) * m * k], k, 1},
               {&b[SharedOffset(index, dims, b_batch) * k * n], n, 1}, out);
    out += m * n;
  });
  return c;
}

std::vector<Values> Attend(const Operation& op, const Inputs& inputs) {
  const Dims &q = op.inputs[0].dims, &k = op.inputs[1].dims, &v = op.inputs[2].dims;
  const int64_t queries = q[2], keys = k[2];
  const float scale = inputs.size() > 3 ? inputs[3]->front() : 1.0f;
  Values output(Count(op.outputs[0].dims));
  Values statistics(q[0] * q[1] * queries);
  for (int64_t head = 0; head < q[0] * q[1]; ++head) {
    const int64_t key_head = head / (q[1] / k[1]), value_head = head / (q[1] / v[1]);
    Values scores(queries * keys);
    AddProduct(queries, keys, q[3], {inputs[0]->data() + head * queries * q[3], q[3], 1},
               {inputs[1]->data() + key_head * keys * k[3], 1, k[3]}, scores.data());
    for (int64_t i = 0; i < queries; ++i) {
      statistics[head * queries + i] = Softmax(std::span(scores).subspan(i * keys, keys), scale);
    }
    RoundTo(op.inputs[0].type, scores);
    AddProduct(queries, v[3], keys, {scores.data(), keys, 1},
               {inputs[2]->data() + value_head * keys * v[3], v[3], 1},
               &output[head * queries * v[3]]);
  }
  std::vector<Values> results;
  results.push_back(std::move(output));
  results.push_back(std::move(statistics));
  return results;
}

}  // namespace emulator::cudnn
