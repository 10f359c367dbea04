// Lowers matmuls, einsum, attention and the grouped matmul of experts.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/common/broadcast.h"
#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

// A tensor with a letter for each dimension.
struct Subscripted {
  Expr tensor;
  std::string letters;

  bool Has(char letter) const { return letters.find(letter) != std::string::npos; }
  int64_t SizeOf(char letter) const {
    return tensor.size(static_cast<int64_t>(letters.find(letter)));
  }
  Expr InOrder(const std::string& wanted) const {
    Ints order;
    for (const char letter : wanted)
      order.push_back(static_cast<int64_t>(std::min(letters.find(letter), letters.size())));
    return Permute(tensor, order);
  }
};

// Takes the diagonals of repeated letters, and sums over those that nothing else has.
Subscripted Simplified(Subscripted x, const std::string& needed) {
  for (int dim = x.tensor.rank() - 1; dim >= 0; --dim) {
    const auto first = static_cast<int>(x.letters.find(x.letters[dim]));
    if (first < dim) {
      const Expr places = x.tensor.builder().Arange(x.tensor.size(dim));
      x.tensor =
          Where(Equal(Along(places, first, x.tensor.rank()), Along(places, dim, x.tensor.rank())),
                x.tensor, 0);
    } else if (needed.find(x.letters[dim]) != std::string::npos) {
      continue;
    }
    x.tensor = Sum(x.tensor, {dim});
    x.letters.erase(dim, 1);
  }
  return x;
}

Subscripted Contract(Subscripted x, Subscripted y, const std::string& needed) {
  x = Simplified(x, needed + y.letters);
  y = Simplified(y, needed + x.letters);
  std::string batch;
  std::string rows;
  std::string summed;
  std::string columns;
  for (const char letter : x.letters)
    (!y.Has(letter) ? rows : needed.find(letter) != std::string::npos ? batch : summed) += letter;
  std::ranges::copy_if(y.letters, std::back_inserter(columns),
                       [&](char letter) { return !x.Has(letter); });
  const auto as_matrices = [&](Subscripted own, const Subscripted& other, const std::string& first,
                               const std::string& second) {
    for (const char letter : summed)
      own.tensor = Expand(own.tensor,
                          own.tensor.ShapeWith(static_cast<int64_t>(own.letters.find(letter)),
                                               std::max(own.SizeOf(letter), other.SizeOf(letter))));
    const Expr ordered = own.InOrder(batch + first + second);
    Shape shape(ordered.shape().begin(), ordered.shape().begin() + std::ssize(batch));
    shape.insert(
        shape.end(),
        {Elements(ordered.shape(), std::ssize(batch), std::ssize(batch) + std::ssize(first)), -1});
    return Reshape(ordered, shape);
  };
  const Expr left = as_matrices(x, y, rows, summed);
  const Expr right = as_matrices(y, x, summed, columns);
  const Expr product = summed.empty() ? left * right : Matmul(left, right);
  Shape sizes;
  for (const char letter : rows + columns)
    sizes.push_back(x.Has(letter) ? x.SizeOf(letter) : y.SizeOf(letter));
  return {Regroup(product, -2, -1, sizes), batch + rows + columns};
}

// The dimensions of an ellipsis get digits, counted from its end.
std::string WithoutEllipsis(std::string letters, int64_t count) {
  const size_t place = letters.find("...");
  if (place == std::string::npos) return letters;
  const std::string_view digits = "876543210";
  Require(count >= 0 && count <= std::ssize(digits), "the equation does not fit its operands");
  return letters.replace(place, 3, digits.substr(digits.size() - count));
}

Expr Einsum(std::string equation, const Exprs& tensors) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  Strings inputs = shakedown::Split(equation.substr(0, arrow), ',');
  inputs.resize(std::max<size_t>(inputs.size(), 1));
  Require(inputs.size() == tensors.size(), "the equation does not fit its operands");
  int64_t in_ellipsis = 0;
  std::string all;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t count = tensors[i].rank() + 3 - std::ssize(inputs[i]);
    if (inputs[i].find('.') != std::string::npos) in_ellipsis = std::max(in_ellipsis, count);
    all += inputs[i] = WithoutEllipsis(inputs[i], count);
    Require(std::ssize(inputs[i]) == tensors[i].rank(), "the equation does not fit its operands");
  }
  std::string output = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) output += letter;
  }
  output = WithoutEllipsis(output, in_ellipsis);
  Subscripted result{tensors[0], inputs[0]};
  for (size_t i = 1; i < inputs.size(); ++i)
    result = Contract(
        result, {tensors[i], inputs[i]},
        std::accumulate(inputs.begin() + static_cast<int64_t>(i) + 1, inputs.end(), output));
  return Simplified(result, output).InOrder(output);
}

Expr Tensordot(AtenCall& c) {
  Subscripted x{c.Self(), Letters(c.Self().rank())};
  Subscripted y{c.Tensor("other"), std::string("ABCDEFGHI").substr(0, c.Tensor("other").rank())};
  std::string needed = x.letters + y.letters;
  const Ints own = c.IntList("dims_self");
  const Ints others = c.IntList("dims_other");
  Require(own.size() == others.size(), "it needs as many dimensions of each tensor");
  for (size_t i = 0; i < own.size(); ++i)
    std::erase(needed, y.letters[y.tensor.Dim(others[i])] = x.letters[x.tensor.Dim(own[i])]);
  return Contract(x, y, needed).tensor;
}

// What F.bilinear decomposes into: each operand lacks the dimensions that its list names.
Expr Trilinear(AtenCall& c) {
  c.Ignore({"unroll_dim"});
  const std::string all = Letters(std::min<int>(
      c.Tensor("i1").rank() + static_cast<int>(c.IntList("expand1").size()), kMaxRank));
  const auto without = [&](const char* list) {
    std::string letters = all;
    for (const int64_t dim : c.IntList(list))
      std::erase(letters, all[NormalizeAxis(dim, std::ssize(all))]);
    return letters;
  };
  return Einsum(fmt::format("{},{},{}->{}", without("expand1"), without("expand2"),
                            without("expand3"), without("sumdim")),
                {c.Tensor("i1"), c.Tensor("i2"), c.Tensor("i3")});
}

Expr AddProduct(AtenCall& c) {
  const Expr x = c.Tensor(c.Has("mat1") ? "mat1" : c.Has("mat") ? "mat" : "batch1");
  const Expr y = c.Tensor(c.Has("mat2") ? "mat2" : c.Has("vec") ? "vec" : "batch2");
  const double alpha = c.Real("alpha", 1);
  const double beta = c.Real("beta", 1);
  if (c.op() == "addmm" && alpha == 1 && beta == 1) return Linear(x, Transpose(y, 0, 1), c.Self());
  const Expr product = (c.op() == "addbmm" ? Sum(Matmul(x, y), {0}) : Matmul(x, y)) * alpha;
  return beta == 0 ? product : product + c.Self() * beta;
}

// [..., heads, positions, width] with one batch dimension.
Expr WithOneBatchDim(const Expr& x, Shape batch) {
  const Expr padded = Reshape(x, PadShape(x.shape(), static_cast<int>(batch.size()) + 3));
  if (Elements(padded.shape(), 0, std::ssize(batch)) == 1) return Regroup(padded, 0, -4, {1});
  batch.insert(batch.end(), 3, -1);
  return Regroup(Expand(padded, batch), 0, -4, {-1});
}

// Our op wants values as wide as the keys, and zeros in the narrower ones change no result.
Expr Attention(AtenCall& c) {
  Exprs operands = {c.Tensor("query"), c.Tensor("key"), c.Tensor("value")};
  Expr mask = c.Tensor("attn_mask");
  const int rank = std::max({operands[0].rank(), operands[1].rank(), operands[2].rank()});
  const int64_t value_width = operands[2].size(-1);
  const int64_t width = std::max(operands[0].size(-1), value_width);
  const double scale = c.Real("scale", 1 / std::sqrt(operands[0].size(-1)));
  if (scale == 0) operands[0] = operands[0] * 0;
  // Without heads, the first dimension is the batch.
  const auto with_heads = [&](const Expr& x) {
    const Expr padded = Reshape(x, PadShape(x.shape(), std::max(rank, 3)));
    return rank > 3 ? padded : Unsqueeze(padded, 1);
  };
  Shape batch;
  int64_t key_heads = 1;
  for (Expr& x : operands) {
    x = with_heads(x);
    batch = Broadcast(batch, {x.shape().begin(), x.shape().end() - 3});
    if (&x != operands.data()) key_heads = std::max(key_heads, x.size(-3));
  }
  c.Ignore({"enable_gqa"});
  Arguments inputs;
  for (size_t i = 0; const char* slot : {"Q", "K", "V"}) {
    Expr& x = operands[i++];
    x = Expand(WithOneBatchDim(x, batch),
               {Elements(batch), std::max(x.size(-3), key_heads), -1, -1});
    inputs.emplace_back(slot, Transpose(Pad(x, -1, 0, width - x.size(-1)), 1, 2).id());
  }
  const int64_t keys = operands[1].size(2);
  if (mask) {
    mask = WithOneBatchDim(with_heads(mask), batch);
    if (!mask.is_float()) mask = Where(mask, c.builder().Full({}, 0, DType::kFloat32), -INFINITY);
    inputs.emplace_back("Mask", Expand(mask, mask.ShapeWith(3, keys)).id());
  }
  const bool is_square = keys == operands[0].size(2);
  if (c.Flag("is_causal") && !is_square)
    inputs.emplace_back(
        "FirstQuery",
        Expand(Cast(c.builder().Arange(keys), DType::kInt32), {Elements(batch), keys}).id());
  const Expr heads =
      c.builder().Emit("scaled_dot_product_attention", inputs,
                       {{"causal", c.Flag("is_causal") && is_square},
                        {"scale", scale},
                        {"dropout_prob", static_cast<float>(c.Real("dropout_p", 0))}});
  const Expr result = Regroup(Slice(Transpose(heads, 1, 2), -1, 0, value_width), 0, 0, batch);
  return rank > 3 ? result : rank == 3 ? Squeeze(result, 1) : Regroup(result, 0, 1, {});
}

// The sorted list of experts whose histogram the groups' ends were summed from, if they were.
Expr ExpertsBehindOffsets(AtenCall& c, int64_t rows, int64_t experts) {
  std::optional<AtenCall> sums = c.Source("offs", {"aten.cumsum"});
  std::optional<AtenCall> counts = sums ? sums->Source("self", {"aten.histc"}) : std::nullopt;
  if (!counts || counts->Int("bins", 100) != experts || counts->Int("min", 0) != 0 ||
      counts->Int("max", 0) != experts - 1 || counts->Reference("self")->was_written())
    return {};
  const std::optional<Op> cast = c.builder().Producer(counts->Self(), "cast");
  const Expr sorted = cast ? Expr(c.builder(), cast->inputs[0][0]) : counts->Self();
  const std::optional<Op> sort = c.builder().Producer(sorted, "argsort");
  const bool fits = sort && sort->outputs[0][0] == sorted.id() &&
                    !AttributeView(sort->attributes).Bool("descending") && !sorted.is_float() &&
                    sorted.shape() == Shape{rows};
  return fits ? sorted : Expr();
}

// Rows past the last group's end are undefined in PyTorch, and go to the last expert here.
Expr GroupedMatmul(AtenCall& c) {
  const Expr x = c.Self();
  Expr weights = c.Tensor(c.Has("mat2") ? "mat2" : "weight");
  if (!c.Has("offs")) return Matmul(x, weights);
  if (x.rank() != 2 || weights.rank() != 3)
    Fail(ErrorType::kUnimplemented, "only groups of rows are supported");
  Expr experts = ExpertsBehindOffsets(c, x.size(0), weights.size(0));
  if (!experts) experts = Sum(Unsqueeze(c.builder().Arange(x.size(0)), 1) >= c.Tensor("offs"), {1});
  const bool transposed = c.builder().Producer(weights, "transpose2").has_value();
  if (transposed) weights = Transpose(weights, 1, 2);
  experts = AtMost(experts, static_cast<double>(weights.size(0) - 1));
  return Squeeze(c.builder().Emit("expert_matmul",
                                  {{"X", Unsqueeze(x, 1).id()},
                                   {"W", weights.id()},
                                   {"Experts", Unsqueeze(experts, 1).id()}},
                                  {{"trans_w", transposed}}),
                 1);
}

}  // namespace

void AddMatmuls(AtenLowerings& ops) {
  ops.Add("linear",
          [](AtenCall& c) { return Linear(c.Self(), c.Tensor("weight"), c.Tensor("bias")); });
  ops.Add("matmul linalg_matmul", [](AtenCall& c) { return Matmul(c.Self(), c.Tensor("other")); });
  ops.Add("mm bmm", [](AtenCall& c) { return Matmul(c.Self(), c.Tensor("mat2")); });
  ops.Add("mv", [](AtenCall& c) { return Matmul(c.Self(), c.Tensor("vec")); });
  ops.Add("dot", [](AtenCall& c) { return Sum(c.Self() * c.Tensor("tensor")); });
  ops.Add("outer ger", [](AtenCall& c) { return Unsqueeze(c.Self(), 1) * c.Tensor("vec2"); });
  ops.Add("addmm addmv baddbmm addbmm", AddProduct);
  ops.Add("einsum", [](AtenCall& c) {
    c.Ignore({"path"});
    const Exprs tensors = c.Tensors("tensors");
    const std::string equation = c.Text("equation");
    Expr result = Einsum(equation, tensors);
    if (tensors.size() > 1 || result.elements() != tensors[0].elements()) return result;
    return c.View({[=](const Expr& x) { return Einsum(equation, {x}); }}, result);
  });
  ops.Add("tensordot", Tensordot);
  ops.Add("_trilinear", Trilinear);
  ops.Add("trace", [](AtenCall& c) {
    const int64_t side = std::min(c.Self().size(0), c.Self().size(1));
    return Einsum("ii", {Slice(Slice(c.Self(), 0, 0, side), 1, 0, side)});
  });
  ops.Add("bilinear", [](AtenCall& c) {
    const Expr result =
        Einsum("...i,oij,...j->...o", {c.Tensor("input1"), c.Tensor("weight"), c.Tensor("input2")});
    return c.Has("bias") ? result + c.Tensor("bias") : result;
  });
  ops.Add("scaled_dot_product_attention", Attention);
  ops.Add("_grouped_mm transformers.grouped_mm_fallback", GroupedMatmul);
}

}  // namespace shakedown::aten
