#include "ops/fusion/cuda/loop_source.h"

#include <algorithm>
#include <bit>

#include "base/strings.h"

namespace shakedown::cuda {

namespace {

using NodeKind = LoopNode::Kind;

constexpr int64_t kWarpThreads = 32;

const std::string& Prelude() {
  static const std::string prelude = [] {
    constexpr std::string_view kRandom =
#include "runtime/random.inc"
        ;
    constexpr std::string_view kOwn =
#include "ops/fusion/cuda/loop_prelude.inc"
        ;
    std::string text =
        "using int32_t = int;\nusing int64_t = long long;\nusing uint16_t = unsigned short;\n"
        "using uint32_t = unsigned;\nusing uint64_t = unsigned long long;\n";
    return text.append(kRandom.substr(kRandom.find("namespace shakedown"))).append(kOwn);
  }();
  return prelude;
}

// How threads share a loop. Without sums, each takes a pack anywhere. With them a block takes a
// strip of a row, or all of it if that is summed, and every `parts`-th row.
struct LoopGrid {
  explicit LoopGrid(const Loop& loop) {
    const bool all_fp32 = std::ranges::all_of(
        loop.nodes, [](const LoopNode& node) { return node.dtype == DType::kFloat32; });
    width = std::min<int64_t>(all_fp32 ? 4 : 8, loop.columns & -loop.columns);
    if (!loop.Reduces()) {
      constexpr int64_t kMostBlocks = 8192;
      parts = std::min(CeilDiv(loop.size, width * threads), kMostBlocks);
      return;
    }
    while (width > 1 && loop.columns < kWarpThreads * width) width /= 2;
    const int64_t across = loop.columns / width;
    if (loop.Count(NodeKind::kRowSum) > 0) {
      most_threads = loop.columns <= 8192 ? 512 : 1024;
      packs = CeilDiv(across, most_threads);
    } else {
      strips = CeilDiv(across, most_threads);
    }
    threads = RoundUp(CeilDiv(across, packs * strips), kWarpThreads);
    // Enough to fill the largest GPU. More would only add partial sums.
    const int64_t wanted = loop.Count(NodeKind::kColumnSum) > 0 ? 1 << 17 : 1 << 21;
    parts = std::min(CeilDiv(wanted, threads * strips), loop.rows());
  }

  // Elements in a pack, and packs for each thread.
  int64_t width = 1;
  int64_t packs = 1;
  int64_t most_threads = 256;
  int64_t threads = 256;
  int64_t strips = 1;
  int64_t parts = 1;
};

// Collects a kernel's statements and the arguments that they mention.
class SourceWriter {
 public:
  std::string Argument(int64_t word) {
    kernel_.arguments.push_back(word);
    return fmt::format("a.w[{}]", kernel_.arguments.size() - 1);
  }
  std::string Argument(const void* address) {
    return Argument(reinterpret_cast<intptr_t>(address));
  }

  template <typename... Parts>
  void Line(fmt::format_string<Parts...> format, Parts&&... parts) {
    body_ += fmt::format(format, std::forward<Parts>(parts)...) + "\n";
  }

  KernelSource Finish(int64_t blocks, int64_t threads, int64_t most_threads) && {
    kernel_.blocks = blocks;
    kernel_.threads = threads;
    kernel_.text = fmt::format(
        "{}\nstruct Arguments {{ int64_t w[{}]; }};\n"
        "extern \"C\" __global__ void __launch_bounds__({}, 1) {}(const Arguments a) {{\n{}}}\n",
        Prelude(), kernel_.arguments.size(), most_threads, kRuntimeKernelName, body_);
    return std::move(kernel_);
  }

 private:
  KernelSource kernel_;
  std::string body_;
};

class LoopWriter : SourceWriter {
 public:
  LoopWriter(const Loop& loop, const LoopAddresses& addresses)
      : loop_(loop), addresses_(addresses), grid_(loop) {}

  KernelSource Run() && {
    if (loop_.Count(NodeKind::kDraw) > 0) {
      Line("const int64_t* const state = reinterpret_cast<const int64_t*>({});",
           Argument(addresses_.step_state));
      Line("const auto key = shakedown::MakeRandomKey(state[0], {}, state[1]);",
           Argument(addresses_.random_id));
    }
    BeginLoop();
    for (size_t index = 0; index < loop_.nodes.size(); ++index) WriteNode(index);
    Line("}}");
    int64_t sums = 0;
    for (size_t index = 0; index < loop_.nodes.size(); ++index) {
      if (loop_.nodes[index].kind != NodeKind::kColumnSum) continue;
      Line("share.Store<f32>({}, part * share.columns, [&](int k) {{ return n{}[k]; }});",
           Argument(Partials(sums++)), index);
    }
    return std::move(*this).Finish(grid_.parts * grid_.strips, grid_.threads, grid_.most_threads);
  }

  KernelSource SumOfParts() && {
    const int64_t strips = CeilDiv(loop_.columns, kWarpThreads);
    Line("const int64_t parts = {};", Argument(grid_.parts));
    Line("const int64_t columns = {};", Argument(loop_.columns));
    Line("const int64_t strips = {};", Argument(strips));
    int64_t sums = 0;
    for (size_t index = 0; index < loop_.nodes.size(); ++index) {
      if (loop_.nodes[index].kind != NodeKind::kColumnSum) continue;
      const std::string partials = Argument(Partials(sums));
      Line(
          "if (blockIdx.x / strips == {}) SumParts<{}>({}, parts, columns, blockIdx.x % strips, "
          "{});",
          sums++, Name(loop_.nodes[index].dtype), partials, Argument(addresses_.tensors[index]));
    }
    return std::move(*this).Finish(
        sums * strips, kWarpThreads * std::min<int64_t>(CeilDiv(grid_.parts, 8), 32), 1024);
  }

 private:
  int64_t Partials(int64_t sum) const {
    return reinterpret_cast<intptr_t>(addresses_.workspace) +
           sum * grid_.parts * loop_.columns * int64_t{sizeof(float)};
  }

  // Inside the loop, `start` is the index of the first element of the row, or of the pack.
  void BeginLoop() {
    Line("using Own = Share<{}, {}>;", grid_.width, grid_.packs);
    Line("const int64_t size = {};", Argument(loop_.size));
    if (!loop_.Reduces()) {
      Line("const Own share{{0, Own::kCount}};");
      Line("const int64_t step = int64_t{{gridDim.x}} * blockDim.x * Own::kCount;");
      Line(
          "for (int64_t start = (int64_t{{blockIdx.x}} * blockDim.x + threadIdx.x) * Own::kCount;");
      return Line("     start < size; start += step) {{");
    }
    Line("const unsigned strips = {};", Argument(grid_.strips));
    Line("const int64_t part = blockIdx.x / strips;");
    Line("const Own share{{(int64_t{{blockIdx.x % strips}} * blockDim.x + threadIdx.x) * {}, {}}};",
         grid_.width, Argument(loop_.columns));
    for (size_t index = 0; index < loop_.nodes.size(); ++index) {
      if (loop_.nodes[index].kind == NodeKind::kColumnSum)
        Line("float n{}[Own::kCount] = {{}};", index);
    }
    Line(
        "for (int64_t row = part, start; (start = row * share.columns) < size; row += gridDim.x / "
        "strips) {{");
  }

  std::string ValueOf(int32_t index) const {
    return fmt::format("n{}{}", index, loop_.nodes[index].is_per_row != 0 ? "" : "[k]");
  }

  std::string StartIn(const IndexMap& map) {
    if (map.size == loop_.size) return "start";
    if (map.size == 1) return "0";
    if (loop_.Reduces() && map == IndexMap{1, loop_.columns}) return "0";
    if (loop_.Reduces() && map == IndexMap{loop_.columns, loop_.rows()}) return "row";
    const std::string size = Argument(map.size);
    return map.repeats == 1 ? "start % " + size
                            : fmt::format("start / {} % {}", Argument(map.repeats), size);
  }

  void WriteAccess(size_t index) {
    const LoopNode& node = loop_.nodes[index];
    const std::string tensor = Argument(addresses_.tensors[index]);
    const std::string start = StartIn(node.map);
    const std::string_view type = Name(node.dtype);
    if (node.kind == NodeKind::kLoad && node.is_per_row != 0) {
      Line("const float n{} = LoadOne<{}>({}, {});", index, type, tensor, start);
    } else if (node.kind == NodeKind::kLoad) {
      Line("float n{0}[Own::kCount]; share.Load<{1}>(n{0}, {2}, {3});", index, type, tensor, start);
    } else if (node.is_per_row != 0) {
      Line("if (share.first == 0) StoreOne<{}>({}, {}, {});", type, tensor, start,
           ValueOf(node.operands[0]));
    } else {
      Line("share.Store<{}>({}, {}, [&](int k) {{ return {}; }});", type, tensor, start,
           ValueOf(node.operands[0]));
    }
  }

  std::string ExpressionOf(size_t index) {
    const LoopNode& node = loop_.nodes[index];
    Strings operands;
    for (const int32_t operand : node.operands) {
      if (operand != LoopNode::kNone) operands.push_back(ValueOf(operand));
    }
    switch (node.kind) {
      case NodeKind::kConstant:
        return fmt::format("__uint_as_float({})",
                           Argument(int64_t{std::bit_cast<uint32_t>(node.constant)}));
      case NodeKind::kDraw:
        return fmt::format("shakedown::UnitDraw(key, {} + start + share.Column(k))",
                           Argument(addresses_.first_draw));
      case NodeKind::kRowSum:
        return fmt::format("share.RowSum([&](int k) {{ return {}; }})", operands[0]);
      case NodeKind::kColumnSum:
        return fmt::format("n{}[k] + {}", index, operands[0]);
      case NodeKind::kRoundToBFloat16:
        return fmt::format("RoundToBFloat16({})", operands[0]);
      case NodeKind::kRoundToFloat16:
        return fmt::format("RoundToFloat16({})", operands[0]);
      default:
        return fmt::format(
            "{}({})",
            kLoopFunctions.at(static_cast<int>(node.kind) - static_cast<int>(NodeKind::kAdd)),
            Join(operands));
    }
  }

  void WriteNode(size_t index) {
    const LoopNode& node = loop_.nodes[index];
    if (node.kind == NodeKind::kLoad || node.kind == NodeKind::kStore) return WriteAccess(index);
    if (node.is_per_row != 0) return Line("const float n{} = {};", index, ExpressionOf(index));
    if (node.kind != NodeKind::kColumnSum) Line("float n{}[Own::kCount];", index);
    Line("share.Fill(n{}, [&](int k) {{ return {}; }});", index, ExpressionOf(index));
  }

  const Loop& loop_;
  const LoopAddresses& addresses_;
  LoopGrid grid_;
};

}  // namespace

std::vector<KernelSource> KernelsOf(const Loop& loop, const LoopAddresses& addresses) {
  std::vector<KernelSource> kernels = {LoopWriter(loop, addresses).Run()};
  if (loop.Count(NodeKind::kColumnSum) > 0)
    kernels.push_back(LoopWriter(loop, addresses).SumOfParts());
  return kernels;
}

int64_t LoopWorkspace(const Loop& loop) {
  return loop.Count(NodeKind::kColumnSum) * LoopGrid(loop).parts * loop.columns *
         int64_t{sizeof(float)};
}

}  // namespace shakedown::cuda
