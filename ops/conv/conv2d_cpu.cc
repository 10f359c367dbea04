#include <algorithm>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>

#include "ops/conv/conv2d.h"
#include "ops/conv/family.h"

namespace shakedown {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

// oneDNN 3 builds a primitive's descriptor from the arguments; version 2 needs a step between.
template <typename Primitive, typename... Hint, typename... Arguments>
typename Primitive::primitive_desc Describe(const dnnl::engine& engine,
                                            const dnnl::primitive_attr& attributes,
                                            const std::tuple<Hint...>& hint,
                                            const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments..., std::get<Hint>(hint)..., attributes};
#else
  return {typename Primitive::desc(arguments...), attributes, engine, std::get<Hint>(hint)...};
#endif
}

// One of the op's tensors as a primitive's argument.
struct Argument {
  int role;
  const char* slot;
  Layout ours;
  bool is_output = false;
};

// A primitive with the conversions to and from the layouts that it prefers.
struct Stage {
  dnnl::primitive_desc primitive;
  std::vector<Argument> arguments;
};

const dnnl::engine& Engine() {
  // oneDNN's cache of compiled primitives is keyed by engine.
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::primitive_attr OurScratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

std::vector<Stage> StagesOf(const OpView& op) {
  const ConvShape shape = ConvShape::Of(op);
  const auto layout = [](const dnnl::memory::dims& dims, Tag tag) {
    return Layout(dims, dnnl::memory::data_type::f32, tag);
  };
  const auto images = [&](const Images& of, Tag tag) {
    return layout({of.batch, of.channels, of.size[0], of.size[1]}, tag);
  };
  const auto both = [&](int64_t Slide::*field, int64_t minus = 0) {
    return dnnl::memory::dims{shape.slides[0].*field - minus, shape.slides[1].*field - minus};
  };
  dnnl::memory::dims filter_dims = op.Dims("Filter");
  if (shape.groups > 1) {
    filter_dims[0] /= shape.groups;
    filter_dims.insert(filter_dims.begin(), shape.groups);
  }
  // oneDNN counts the gaps of a dilation, so its 0 is Paddle's 1.
  const auto describe = [&]<typename Primitive>(const auto& hint, auto... kind) {
    return Describe<Primitive>(Engine(), OurScratch(), hint, kind...,
                               dnnl::algorithm::convolution_direct, images(shape.input, Tag::any),
                               layout(filter_dims, Tag::any), images(shape.output, Tag::any),
                               both(&Slide::stride), both(&Slide::dilation, 1),
                               both(&Slide::pad_before), both(&Slide::pad_after));
  };

  const Tag tag = shape.input.channels_last ? Tag::nhwc : Tag::nchw;
  const Layout input = images(shape.input, tag);
  const Layout output = images(shape.output, tag);
  const Layout filter = layout(filter_dims, shape.groups > 1 ? Tag::goihw : Tag::oihw);
  const auto forward = describe.operator()<dnnl::convolution_forward>(
      std::tuple(), dnnl::prop_kind::forward_training);
  std::vector<Stage> stages;
  for (const ConvPass pass : PassesOf(op)) {
    const auto [input_slot, filter_slot, output_slot] = SlotsOf(op, pass);
    if (pass == ConvPass::kForward) {
      stages.push_back({forward,
                        {{DNNL_ARG_SRC, input_slot, input},
                         {DNNL_ARG_WEIGHTS, filter_slot, filter},
                         {DNNL_ARG_DST, output_slot, output, true}}});
    } else if (pass == ConvPass::kFilterGradient) {
      stages.push_back(
          {describe.operator()<dnnl::convolution_backward_weights>(std::tuple(forward)),
           {{DNNL_ARG_SRC, input_slot, input},
            {DNNL_ARG_DIFF_DST, output_slot, output},
            {DNNL_ARG_DIFF_WEIGHTS, filter_slot, filter, true}}});
    } else {
      stages.push_back({describe.operator()<dnnl::convolution_backward_data>(std::tuple(forward)),
                        {{DNNL_ARG_WEIGHTS, filter_slot, filter},
                         {DNNL_ARG_DIFF_DST, output_slot, output},
                         {DNNL_ARG_DIFF_SRC, input_slot, input, true}}});
    }
  }
  return stages;
}

Layout Preferred(const Stage& stage, int role) {
  return stage.primitive.query_md(dnnl::query::exec_arg_md, role);
}

int64_t RoomFor(const Layout& layout) {
  return RoundUp(static_cast<int64_t>(layout.get_size()), kArenaAlignment);
}

// Runs `work`, giving oneDNN's errors our classes.
template <typename Work>
auto Classified(const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    Fail(error.status == dnnl_out_of_memory   ? ErrorType::kResourceExhausted
         : error.status == dnnl_unimplemented ? ErrorType::kUnimplemented
                                              : ErrorType::kExternal,
         "oneDNN: {}", error.what());
  }
}

int64_t WorkspaceBytes(const OpView& op) {
  int64_t most = 0;
  for (const Stage& stage : Classified([&] { return StagesOf(op); })) {
    int64_t bytes = RoomFor(stage.primitive.scratchpad_desc());
    for (const Argument& argument : stage.arguments) {
      const Layout preferred = Preferred(stage, argument.role);
      if (preferred != argument.ours) bytes += RoomFor(preferred);
    }
    most = std::max(most, bytes);
  }
  return most;
}

// The C call takes the arguments as they are; the C++ one would copy them at every launch.
Launch BindPrimitive(const dnnl::primitive& primitive,
                     const std::vector<std::pair<int, dnnl::memory>>& memories) {
  std::vector<dnnl_exec_arg_t> arguments;
  arguments.reserve(memories.size());
  for (const auto& [role, memory] : memories) arguments.push_back({role, memory.get()});
  return [primitive, memories, arguments, stream = dnnl::stream(Engine())] {
    Classified([&] {
      dnnl::error::wrap_c_api(
          dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                                 arguments.data()),
          "could not run a primitive");
    });
  };
}

Launch BindReorder(const dnnl::memory& from, const dnnl::memory& to) {
  return BindPrimitive(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

void BindStage(const Binding& op, const Stage& stage, std::vector<Launch>& launches) {
  auto* free = op.Workspace<std::byte>();
  const auto take = [&](const Layout& layout) {
    return dnnl::memory(layout, Engine(), std::exchange(free, free + RoomFor(layout)));
  };
  std::vector<std::pair<int, dnnl::memory>> memories = {
      {DNNL_ARG_SCRATCHPAD, take(stage.primitive.scratchpad_desc())}};
  Launch convert_output;
  for (const Argument& argument : stage.arguments) {
    const dnnl::memory ours(argument.ours, Engine(), op.Data(argument.slot));
    const Layout preferred = Preferred(stage, argument.role);
    const dnnl::memory theirs = preferred == argument.ours ? ours : take(preferred);
    memories.emplace_back(argument.role, theirs);
    if (preferred == argument.ours) continue;
    (argument.is_output ? convert_output : launches.emplace_back()) =
        argument.is_output ? BindReorder(theirs, ours) : BindReorder(ours, theirs);
  }
  launches.push_back(BindPrimitive(dnnl::primitive(stage.primitive), memories));
  if (convert_output) launches.push_back(convert_output);
}

Launch BindConv(const Binding& op) {
  std::vector<Launch> launches;
  Classified([&] {
    for (const Stage& stage : StagesOf(op)) BindStage(op, stage, launches);
  });
  return InSequence(std::move(launches));
}

}  // namespace

void AddConv2dCpu(KernelRegistry& kernels) {
  for (const char* name : {"conv2d", "conv2d_grad", "conv2d_transpose"}) {
    kernels.Add(name, {BindConv, AllFloat32, WorkspaceBytes});
  }
}

}  // namespace shakedown
