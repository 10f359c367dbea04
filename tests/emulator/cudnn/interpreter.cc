#include "tests/emulator/cudnn/interpreter.h"

#include <bit>
#include <chrono>
#include <cmath>
#include <random>
#include <utility>

#include "tests/emulator/cudnn/kernels.h"
#include "tests/emulator/device_work.h"

namespace emulator::cudnn {
namespace {

// TF32 keeps ten bits of the fraction. Ties go away from zero, as in PTX's cvt.rna.
void RoundToTf32(Values& values) {
  for (float& value : values) {
    if (!std::isfinite(value)) continue;
    value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000u) & ~0x1fffu);
  }
}

// Stands for sums taken in an order that changes from run to run.
void Jitter(Values& values) {
  std::minstd_rand random(std::chrono::steady_clock::now().time_since_epoch().count());
  for (float& value : values) value *= 1 + 0x1p-22f * (static_cast<int>(random() % 5) - 2);
}

Values Read(const Tensor& tensor, const Arguments& arguments) {
  if (tensor.by_value) return {arguments.scalars.at(tensor.uid)};
  const char* data = arguments.pointers.at(tensor.uid);
  for (const auto& [begin, end] : Footprint(tensor)) Reads(data + begin, end - begin);
  // A seed or an offset, of which a float holds only a digest.
  if (tensor.type == CUDNN_DATA_INT64) {
    constexpr uint64_t kPrime = 16777213;
    return {static_cast<float>(*reinterpret_cast<const uint64_t*>(data) % kPrime)};
  }
  return Gather(tensor, data);
}

void Write(const Tensor& tensor, const Values& values, const Arguments& arguments) {
  char* data = arguments.pointers.at(tensor.uid);
  for (const auto& [begin, end] : Footprint(tensor)) Writes(data + begin, end - begin);
  Scatter(tensor, values, data);
}

Values Multiply(const Graph& graph, const Operation& op, const Inputs& inputs) {
  // Tensor cores take 16-bit operands, even where the graph calls an intermediate fp32.
  Values a = *inputs[0], b = *inputs[1];
  RoundTo(Queries(graph).type, a);
  RoundTo(Queries(graph).type, b);
  return Matmul(op, a, b);
}

std::vector<Values> Evaluate(const Graph& graph, const Operation& op, const Inputs& inputs) {
  if (op.kind == OpKind::kAttention) return Attend(op, inputs);
  std::vector<Values> results(1);
  if (op.is_convolution()) results[0] = Convolve(op, inputs);
  if (op.kind == OpKind::kMatmul) results[0] = Multiply(graph, op, inputs);
  if (op.kind == OpKind::kPointwise) results[0] = Pointwise(op, inputs);
  if (op.kind == OpKind::kReduction) results[0] = Reduce(op, *inputs[0]);
  if (op.kind == OpKind::kReshape) results[0] = Reshape(op, *inputs[0]);
  if (op.kind == OpKind::kRandomMask) results[0] = Draw(op, inputs);
  return results;
}

}  // namespace

void Interpret(const Graph& graph, const Engine& engine, const Arguments& arguments) {
  std::map<int64_t, Values> live;
  for (const auto& [uid, tensor] : graph.tensors) {
    if (graph.produced.contains(uid)) continue;
    live[uid] = Read(tensor, arguments);
    if (engine.tensor_core && graph.kind == GraphKind::kConvolution) RoundToTf32(live[uid]);
  }
  for (size_t step = 0; step < graph.operations.size(); ++step) {
    const Operation& op = graph.operations[step];
    Inputs inputs;
    for (const Tensor& input : op.inputs) inputs.push_back(&live.at(input.uid));
    std::vector<Values> results = Evaluate(graph, op, inputs);
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const Tensor& output = op.outputs[i];
      if (output.on_device()) {
        if (engine.nondeterministic) Jitter(results[i]);
        Write(output, results[i], arguments);
      }
      if (graph.last_consumer.contains(output.uid)) {
        RoundTo(output.type, results[i]);
        live[output.uid] = std::move(results[i]);
      }
    }
    // Attention's intermediates grow with the square of the length.
    for (const Tensor& input : op.inputs) {
      if (graph.last_consumer.at(input.uid) == step) live.erase(input.uid);
    }
  }
}

}  // namespace emulator::cudnn
