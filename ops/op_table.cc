#include "ops/op_table.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include "base/strings.h"
#include "graph/backward.h"
#include "graph/half_float.h"
#include "graph/text_form.h"
#include "runtime/random.h"

namespace shakedown {
namespace {

constexpr const char* kTable =
#include "ops/op_table.inc"
    ;

// Calls visit(type, low, high) for each input, and returns the text with `%in<n>` in their place.
std::string ReplaceInputs(std::string text,
                          const std::function<void(const TensorType&, double, double)>& visit) {
  static const std::regex input(R"((\w+)\[([\d,]*)\](?:~(-?[\d.]+):(-?[\d.]+))?)");
  int count = 0;
  for (std::smatch match; std::regex_search(text, match, input);) {
    TensorType type{DTypeNamed(match.str(1)).value()};
    for (const std::string& size : Split(match.str(2), ',')) type.shape.push_back(std::stoll(size));
    const double usual_high = IsFloat(type.dtype) ? 1 : type.dtype == DType::kBool ? 2 : 5;
    visit(type, match[3].matched ? std::stod(match[3]) : (IsFloat(type.dtype) ? -1 : 0),
          match[4].matched ? std::stod(match[4]) : usual_high);
    text = fmt::format("{}%in{}{}", match.prefix().str(), count++, match.suffix().str());
  }
  return text;
}

bool TakePrefix(std::string& text, std::string_view prefix) {
  const bool has = text.starts_with(prefix);
  if (has) text.erase(0, prefix.size());
  return has;
}

// The program's one op again, in half precision.
Program InPrecision(const OpRegistry& ops, const Program& program, DType precision) {
  const OpView op(program, program.ops.back());
  Builder builder(ops);
  std::map<ValueId, DType> dtypes;
  for (const Slot& slot : op.def().inputs) {
    for (const ValueId value : op.Operands(slot.name)) {
      const DType dtype = program.type(value).dtype;
      dtypes[value] = dtype == DType::kFloat32 && !slot.fp32 ? precision : dtype;
    }
  }
  // The feeds come first in both programs, so they keep their ids.
  for (const ValueId feed : program.feeds) {
    builder.Feed(program.name(feed), {dtypes.at(feed), program.type(feed).shape});
  }
  Arguments inputs;
  for (const Slot& slot : op.def().inputs) inputs.emplace_back(slot.name, op.Operands(slot.name));
  Attributes attributes = op.attributes();
  if (op.Has("X") && attributes.contains("dtypes")) attributes["dtypes"] = Ints{Code(precision)};
  for (const char* name : {"dtype", "out_dtype"}) {
    if (attributes.contains(name) && op.Int(name) == Code(DType::kFloat32)) {
      attributes[name] = Code(precision);
    }
  }
  Strings outputs;
  for (const Slot& slot : op.def().outputs) {
    if (op.Has(slot.name)) outputs.push_back(slot.name);
  }
  builder.Add(op.def().name, inputs, attributes, outputs);
  return std::move(builder).Finish();
}

}  // namespace

HostTensor Tensor(const TensorType& type, const std::vector<double>& numbers) {
  HostTensor tensor({AccumulationType(type.dtype), type.shape});
  Require(std::ssize(numbers) == type.elements(), "wrong number of elements for {}",
          ToString(type));
  VisitDType(tensor.type.dtype, [&](auto zero) {
    using T = decltype(zero);
    for (size_t i = 0; i < numbers.size(); ++i) tensor.As<T>()[i] = static_cast<T>(numbers[i]);
  });
  return Downcast(std::move(tensor), type.dtype);
}

HostTensor RandomTensor(const TensorType& type, uint64_t seed, double low, double high) {
  std::vector<double> numbers(type.elements());
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double number =
        low + (high - low) * UnitFloat(Threefry(SplitWords(seed), SplitWords(i)).first);
    numbers[i] = IsFloat(type.dtype) ? number : std::floor(number);
  }
  return Tensor(type, numbers);
}

std::vector<double> Numbers(const HostTensor& tensor) {
  const HostTensor fp32 = Upcast(tensor);
  return VisitDType(fp32.type.dtype, [&](auto zero) {
    const auto elements = fp32.As<decltype(zero)>();
    return std::vector<double>(elements.begin(), elements.end());
  });
}

Differentiated::Differentiated(const OpRegistry& ops, const FedProgram& forward)
    : FedProgram{.feeds = forward.feeds} {
  const Program& source = forward.program;
  const OpView op(source, source.ops.back());
  if (!op.def().gradient) return;
  // Running statistics and the boxes of a pooling are inputs, but get no gradient.
  const auto is_constant = [&](ValueId value) {
    return op.Operands("Mean") == Values{value} || op.Operands("Variance") == Values{value} ||
           op.Operands("Boxes") == Values{value};
  };
  Builder builder(ops, source);
  Values wanted;
  for (size_t i = 0; i < source.feeds.size(); ++i) {
    const ValueId feed = source.feeds[i];
    if (AccumulationType(source.type(feed).dtype) != DType::kFloat32 || is_constant(feed)) continue;
    sources.push_back(i);
    wanted.push_back(feed);
  }
  Values terms;
  for (ValueId output : op.op().outputs.front()) {
    if (wanted.empty() || !IsFloat(source.type(output).dtype)) continue;
    weighted.push_back(terms.size());
    feeds.push_back(
        RandomTensor({DType::kFloat32, source.type(output).shape}, 100 + terms.size(), 0.5, 1.5));
    const ValueId weights = builder.Feed(fmt::format("weights{}", terms.size()), feeds.back().type);
    output = builder.Emit("cast", {{"X", output}}, {{"out_dtype", Code(DType::kFloat32)}});
    const ValueId product = builder.Emit("elementwise_mul", {{"X", output}, {"Y", weights}});
    terms.push_back(builder.Emit("reduce_sum", {{"X", product}}, {{"reduce_all", true}}));
  }
  if (terms.empty()) return;
  const Values gradients = AppendBackward(builder, builder.Emit("sum", {{"X", terms}}), wanted);
  program = std::move(builder).Finish();
  program.outputs = gradients;
}

Program OpRow::Build(const OpRegistry& ops, const std::string& more_attributes,
                     DType precision) const {
  std::string feeds;
  int count = 0;
  std::string op =
      ReplaceInputs(text, [&](const TensorType& type, double /*low*/, double /*high*/) {
        feeds += fmt::format("feed %in{}: {}\n", count++, ToString(type));
      });
  if (!more_attributes.empty()) {
    op = op.ends_with('}') ? op.substr(0, op.size() - 1) + "," : op + "{";
    op += more_attributes + "}";
  }
  Program program = ParseText(feeds + op + " -> ()", ops);
  if (IsHalfPrecision(precision)) program = InPrecision(ops, program, precision);
  program.outputs = Flatten(program.ops.back().outputs);
  return program;
}

Tensors OpRow::Inputs() const {
  Tensors inputs;
  ReplaceInputs(text, [&](const TensorType& type, double low, double high) {
    inputs.push_back(RandomTensor(type, inputs.size(), low, high));
  });
  return inputs;
}

std::vector<FedProgram> OpRow::Variants(const OpRegistry& ops, DType precision) const {
  FedProgram forward{Build(ops, "", precision), Inputs()};
  for (size_t i = 0; i < forward.feeds.size(); ++i) {
    forward.feeds[i] =
        Downcast(std::move(forward.feeds[i]), forward.program.type(forward.program.feeds[i]).dtype);
  }
  Differentiated differentiated(ops, forward);
  if (!differentiated.exists()) return {forward};
  // Weights of one sign would mostly cancel in a softmax's gradient, which half precision cannot
  // resolve.
  for (size_t i = forward.feeds.size(); i < differentiated.feeds.size(); ++i) {
    differentiated.feeds[i] = RandomTensor(differentiated.feeds[i].type, 100 + i, -0.5, 1.5);
  }
  return {forward, {differentiated.program, differentiated.feeds}};
}

std::vector<OpRow> OpTable() {
  std::vector<OpRow> rows;
  for (const std::string& line : Split(kTable, '\n')) {
    if (line.empty() || line.starts_with('#')) continue;
    Strings cells = Split(line, '|');
    OpRow& row = rows.emplace_back(OpRow{cells.front()});
    row.must_be_refused = TakePrefix(row.text, "refuse ");
    for (std::string& cell : std::span(cells).subspan(1)) {
      if (TakePrefix(cell, "refuses ")) {
        row.bad_attributes = Split(cell, ';');
      } else {
        Require(TakePrefix(cell, "values in "), "the op table cannot have '{}'", cell);
        row.values_suite = cell;
      }
    }
  }
  return rows;
}

}  // namespace shakedown
