#include "ops/conv/conv2d.h"

#include "ops/common/cuda/thread_group.cuh"
#include "ops/conv/cuda/conv2d_cudnn.h"
#include "ops/conv/family.h"

namespace shakedown::cuda {
namespace {

// Direct convolutions, for the shapes that cuDNN refuses. Each writes one of the three tensors from
// the other two.
template <typename T>
struct DirectConv {
  ConvShape shape;
  T* input;
  T* filter;
  T* output;

  constexpr int64_t inputs_a_group() const { return shape.input.channels / shape.groups; }
  constexpr int64_t outputs_a_group() const { return shape.output.channels / shape.groups; }
  // The filter as images: one for each output channel.
  constexpr Images taps() const {
    return {false,
            shape.output.channels,
            inputs_a_group(),
            {shape.slides[0].window, shape.slides[1].window}};
  }

  // Where a tap of the window at `stop` falls in the input, or -1 in the padding.
  __device__ int64_t Source(int dim, int64_t stop, int64_t tap) const {
    const Slide& slide = shape.slides[dim];
    const int64_t place = stop * slide.stride + tap * slide.dilation - slide.pad_before;
    return place >= 0 && place < shape.input.size[dim] ? place : -1;
  }

  // The stop at which a tap falls on `place`, or -1 if there is none.
  __device__ int64_t Stop(int dim, int64_t place, int64_t tap) const {
    const Slide& slide = shape.slides[dim];
    const int64_t start = place + slide.pad_before - tap * slide.dilation;
    const int64_t stop = start / slide.stride;
    return start >= 0 && stop * slide.stride == start && stop < slide.stops ? stop : -1;
  }

  __device__ static float Product(T a, T b) {
    return static_cast<float>(a) * static_cast<float>(b);
  }
};

template <typename T>
struct ConvForward : DirectConv<T> {
  __device__ void operator()() const {
    const Images taps = this->taps();
    ForEach(this->shape.output.elements(), [&](int64_t index) {
      const Images::Position at = this->shape.output.PositionOf(index);
      const int64_t first = at[1] / this->outputs_a_group() * taps.channels;
      float total = 0;
      for (int64_t i = 0; i < taps.size[0]; ++i) {
        for (int64_t j = 0; j < taps.size[1]; ++j) {
          const int64_t row = this->Source(0, at[2], i);
          const int64_t column = this->Source(1, at[3], j);
          for (int64_t c = 0; c < taps.channels && row >= 0 && column >= 0; ++c) {
            const int64_t source = this->shape.input.Offset(at[0], first + c, row, column);
            total += this->Product(this->input[source], this->filter[taps.Offset(at[1], c, i, j)]);
          }
        }
      }
      this->output[index] = static_cast<T>(total);
    });
  }
};

template <typename T>
struct ConvInputGradient : DirectConv<T> {
  __device__ void operator()() const {
    const Images taps = this->taps();
    ForEach(this->shape.input.elements(), [&](int64_t index) {
      const Images::Position at = this->shape.input.PositionOf(index);
      const int64_t first = at[1] / taps.channels * this->outputs_a_group();
      const int64_t end = first + this->outputs_a_group();
      const int64_t c = at[1] % taps.channels;
      float total = 0;
      for (int64_t i = 0; i < taps.size[0]; ++i) {
        for (int64_t j = 0; j < taps.size[1]; ++j) {
          const int64_t row = this->Stop(0, at[2], i);
          const int64_t column = this->Stop(1, at[3], j);
          for (int64_t o = first; o < end && row >= 0 && column >= 0; ++o) {
            total += this->Product(this->output[this->shape.output.Offset(at[0], o, row, column)],
                                   this->filter[taps.Offset(o, c, i, j)]);
          }
        }
      }
      this->input[index] = static_cast<T>(total);
    });
  }
};

// A warp for each weight.
template <typename T>
struct ConvFilterGradient : DirectConv<T> {
  __device__ void operator()() const {
    const ThreadGroup group{kWarp};
    const Images taps = this->taps();
    const Images& out = this->shape.output;
    const Images places{false, out.batch, 1, out.size};
    group.ForEach(taps.elements(), [&](int64_t index) {
      const Images::Position tap = taps.PositionOf(index);
      const int64_t channel = tap[0] / this->outputs_a_group() * taps.channels + tap[1];
      float total = 0;
      for (int64_t place = group.rank(); place < places.elements(); place += group.size) {
        const Images::Position at = places.PositionOf(place);
        const int64_t row = this->Source(0, at[2], tap[2]);
        const int64_t column = this->Source(1, at[3], tap[3]);
        if (row < 0 || column < 0) continue;
        total += this->Product(this->input[this->shape.input.Offset(at[0], channel, row, column)],
                               this->output[out.Offset(at[0], tap[0], at[2], at[3])]);
      }
      total = group.Reduce<SumReducer>(total);
      if (group.rank() == 0) this->filter[index] = static_cast<T>(total);
    });
  }
};

Launch BindPass(const Binding& op, ConvPass pass) {
  Gpu& gpu = Gpu::Of(op);
  if (Launch launch = BindCudnnConv(op, pass)) return launch;
  return VisitFloat(op.Type("Input").dtype, [&]<typename T>(T) {
    const std::array<const char*, 3> slots = SlotsOf(op, pass);
    const DirectConv<T> direct{ConvShape::Of(op), op.Data<T>(slots[0]), op.Data<T>(slots[1]),
                               op.Data<T>(slots[2])};
    if (pass == ConvPass::kForward) {
      return BindThreads(gpu, ConvForward<T>{direct}, op.Size(slots[2]));
    }
    if (pass == ConvPass::kInputGradient) {
      return BindThreads(gpu, ConvInputGradient<T>{direct}, op.Size(slots[0]));
    }
    return BindThreads(gpu, ConvFilterGradient<T>{direct}, op.Size(slots[1]) * kWarp);
  });
}

Launch BindConv(const Binding& op) {
  std::vector<Launch> passes;
  for (const ConvPass pass : PassesOf(op)) passes.push_back(BindPass(op, pass));
  return InSequence(std::move(passes));
}

}  // namespace

void AddConv2d(KernelRegistry& kernels) {
  for (const char* name : {"conv2d", "conv2d_grad", "conv2d_transpose"}) {
    kernels.Add(name, {BindConv, NoFloat64, CudnnConvWorkspace});
  }
}

}  // namespace shakedown::cuda
