#include "tuner/import/torch/shape_guards.h"

#include <algorithm>
#include <charconv>

#include "tuner/import/torch/python_scalars.h"

namespace shakedown {
namespace {

class GuardParser {
 public:
  GuardParser(std::string_view text, const std::map<std::string, Shape>& shapes)
      : rest_(text), shapes_(shapes) {}

  bool Holds() {
    const Scalar result = Expression(0);
    Require(rest_.empty(), "text is left over");
    return result.real != 0;
  }

 private:
  using Operators = std::vector<std::pair<std::string_view, std::string>>;
  static constexpr size_t kComparisons = 2;

  bool Take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void Expect(std::string_view token) { Require(Take(token), "{} is missing", token); }

  // The levels go from the operators that bind least to those that bind most.
  Scalar Expression(size_t level) {
    static const std::vector<Operators> levels = {
        {{"or ", "or_"}},
        {{"and ", "and_"}},
        {{"==", "eq"}, {"!=", "ne"}, {"<=", "le"}, {">=", "ge"}, {"<", "lt"}, {">", "gt"}},
        {{"+", "add"}, {"-", "sub"}},
        {{"//", "floordiv"}, {"/", "truediv"}, {"%", "mod"}, {"*", "mul"}},
        {{"**", "pow"}}};
    if (level == levels.size()) return Operand();
    if (level == kComparisons && Take("not "))
      return Scalar::Integer(Expression(level).real == 0 ? 1 : 0);
    Scalar left = Expression(level + 1);
    std::optional<Scalar> chain;
    for (;;) {
      const auto op =
          std::ranges::find_if(levels[level], [&](const auto& entry) { return Take(entry.first); });
      if (op == levels[level].end()) return chain.value_or(left);
      const Scalar right = Expression(level + 1);
      const Scalar result = ApplyPythonOperator("_operator." + op->second, {left, right});
      if (level == kComparisons && (!chain || chain->real != 0)) chain = result;
      left = level == kComparisons ? right : result;
    }
  }

  Scalar Operand() {
    static const Operators functions = {
        {"min(", "torch.sym_min"},     {"max(", "torch.sym_max"},
        {"abs(", "_operator.abs"},     {"math.floor(", "math.floor"},
        {"math.ceil(", "math.ceil"},   {"math.trunc(", "math.trunc"},
        {"int(", "math.trunc"},        {"torch.sym_float(", "torch.sym_float"},
        {"float(", "torch.sym_float"}, {"(", "_operator.pos"}};
    if (Take("-")) return ApplyPythonOperator("_operator.neg", {Expression(kComparisons + 3)});
    if (Take("L")) return Size();
    for (const auto& [opening, function] : functions) {
      if (!Take(opening)) continue;
      Scalar result = ApplyPythonOperator(function, {Expression(0)});
      while (Take(",")) result = ApplyPythonOperator(function, {result, Expression(0)});
      Expect(")");
      return result;
    }
    double number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    Require(error == std::errc(), "a number is missing");
    rest_.remove_prefix(end - rest_.data());
    return Scalar::Float(number);
  }

  // An input's name joins the keys that lead to it, in lower case, and may leave out the first
  // ones.
  Scalar Size() {
    const size_t end = rest_.find(".size()");
    Require(end != std::string_view::npos, "it is no size");
    std::string name;
    for (const unsigned char letter : rest_.substr(0, end)) {
      if (letter != '\'' && letter != ']')
        name += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : '_';
    }
    rest_.remove_prefix(end);
    while (!name.empty() && !shapes_.contains(name))
      name.erase(0, std::min(name.find('_'), name.size() - 1) + 1);
    Expect(".size()[");
    const double dim = Operand().real;
    Expect("]");
    Require(!name.empty() && dim >= 0 && dim < static_cast<double>(shapes_.at(name).size()),
            "there is no such size");
    return Scalar::Integer(shapes_.at(name)[static_cast<size_t>(dim)]);
  }

  std::string_view rest_;
  const std::map<std::string, Shape>& shapes_;
};

}  // namespace

std::optional<bool> GuardHolds(std::string_view guard, const std::map<std::string, Shape>& shapes) {
  // This bounds the parser's recursion.
  constexpr size_t kLongest = 2048;
  try {
    return guard.size() > kLongest ? std::nullopt
                                   : std::optional(GuardParser(guard, shapes).Holds());
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace shakedown
