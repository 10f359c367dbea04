#include "tests/support/op_table.h"

#include <regex>

#include "graph/builder.h"
#include "graph/files.h"
#include "graph/strings.h"
#include "ops/norm/batch_norm.h"

namespace shakedown {
namespace {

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

}  // namespace

Program OpRow::Build(const std::string& more_attributes) const {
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
  Program program = Parse(feeds + op + " -> ()");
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

std::vector<OpRow> ReadOpTable() {
  std::vector<OpRow> rows;
  for (const std::string& line :
       Split(ReadFile(SHAKEDOWN_SOURCE_DIR "/tests/ops/op_table.txt"), '\n')) {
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

Values RecordedOutputs(const Program& row_program) {
  const OpView op(row_program, row_program.ops.back());
  if (op.def().name != "batch_norm" || !UsesRunningStatistics(op)) return row_program.outputs;
  return op.Operands("Y");
}

}  // namespace shakedown
