// Turns a device function of one float into a vectorised elementwise CUDA kernel from the slot X to
// the slot Out. The tensors may be fp32, fp16 or bf16, and may share their memory.

#pragma once

#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {

template <typename In, typename Out, typename Function>
struct Map {
  static constexpr int kCount = std::max(kPack<In>, kPack<Out>);

  Function function;
  const In* in;
  Out* out;
  int64_t size;

  __device__ void operator()() const {
    ForPacks<kCount>(size, true, [&](auto at) {
      const auto x = at.Load(in);
      at.Store(out, [&](int i) { return function(x[i]); });
    });
  }
};

// Out = function(X), element by element.
template <typename In, typename Out, typename Function>
Launch BindMapOf(const Binding& op, const Function& function) {
  using Body = Map<In, Out, Function>;
  const Body body{function, op.Data<In>("X"), op.Data<Out>("Out"), op.Size("X")};
  return BindPacks<Body::kCount>(op, body, body.size);
}

template <typename Function>
Launch BindMap(const Binding& op, const Function& function) {
  return VisitFloat(op.Type("X").dtype,
                    [&]<typename T>(T) { return BindMapOf<T, T>(op, function); });
}

// A `supports` function: every tensor of the op is fp32, fp16 or bf16.
inline bool OnlyFloats(const OpView& op) {
  return NoFloat64(op) && IsFloat(op.Type("X").dtype) && IsFloat(op.Type("Out").dtype);
}

}  // namespace shakedown::cuda
