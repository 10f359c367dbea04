#include <algorithm>
#include <cctype>
#include <map>

#include "base/strings.h"
#include "graph/builder.h"
#include "graph/half_float.h"
#include "graph/text_form.h"

namespace shakedown {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), rest_(text) {}

  int64_t Line() const { return 1 + std::count(text_.begin(), rest_.begin(), '\n'); }

  bool AtEnd() {
    SkipBlanks();
    return rest_.empty();
  }

  bool Sees(std::string_view symbol) { return !AtEnd() && rest_.starts_with(symbol); }

  bool Take(std::string_view symbol) {
    if (!Sees(symbol)) return false;
    rest_.remove_prefix(symbol.size());
    return true;
  }

  void Expect(std::string_view symbol) {
    Require(Take(symbol), "expected '{}' before '{}'", symbol, rest_.substr(0, 16));
  }

  // A name or a number.
  std::string Word() {
    SkipBlanks();
    const auto* const end = std::ranges::find_if_not(rest_, [](unsigned char c) {
      return std::isalnum(c) != 0 || std::string_view("_.@+-").find(static_cast<char>(c)) != kNone;
    });
    Require(end != rest_.begin(), "expected a name or number before '{}'", rest_.substr(0, 16));
    std::string word(rest_.begin(), end);
    rest_.remove_prefix(word.size());
    return word;
  }

  std::string QuotedText() {
    Expect("\"");
    std::string text;
    for (; !rest_.starts_with('"'); rest_.remove_prefix(1)) {
      if (rest_.starts_with('\\')) rest_.remove_prefix(1);
      Require(!rest_.empty(), "a string has no closing quote");
      text += rest_.front();
    }
    rest_.remove_prefix(1);
    return text;
  }

  // Calls `item` for each entry of a list with commas, up to the closing symbol.
  void List(std::string_view close, const std::function<void()>& item) {
    for (bool first = true; !Take(close); first = false) {
      if (!first) Expect(",");
      item();
    }
  }

 private:
  static constexpr size_t kNone = std::string_view::npos;

  void SkipBlanks() {
    while (true) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
      if (!rest_.starts_with("//")) return;
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    }
  }

  std::string_view text_;
  std::string_view rest_;
};

Attribute ScanScalar(Scanner& scanner) {
  if (scanner.Sees("\"")) return scanner.QuotedText();
  const std::string word = scanner.Word();
  if (word == "true" || word == "false") return word == "true";
  if (const std::optional<int64_t> number = ParseInt(word)) return *number;
  const bool is_double = word.ends_with('d');
  const std::optional<double> real = ParseReal(word.substr(0, word.size() - (is_double ? 1 : 0)));
  Require(real.has_value(), "'{}' is not a number, a quoted string, true or false", word);
  return is_double ? *real : static_cast<float>(*real);
}

Attribute ScanPlainAttribute(Scanner& scanner) {
  if (!scanner.Take("[")) return ScanScalar(scanner);
  Ints ints;
  Reals reals;
  Strings strings;
  scanner.List("]", [&] {
    const Attribute element = ScanScalar(scanner);
    if (const auto* text = std::get_if<std::string>(&element)) return strings.push_back(*text);
    if (const auto* number = std::get_if<int64_t>(&element)) ints.push_back(*number);
    reals.push_back(std::get<double>(Convert(element, 0.0).value()));
  });
  Require(strings.empty() || reals.empty(), "a list mixes strings and numbers");
  if (!strings.empty()) return strings;
  return ints.size() == reals.size() ? Attribute(ints) : Attribute(reals);
}

TensorType ScanType(Scanner& scanner) {
  const std::string name = scanner.Word();
  const std::optional<DType> dtype = DTypeNamed(name);
  Require(dtype.has_value(), "'{}' is not a data type", name);
  Require(scanner.Sees("["), "expected a shape after '{}'", name);
  const Attribute shape = ScanPlainAttribute(scanner);
  Require(std::holds_alternative<Ints>(shape), "a shape holds whole numbers");
  return {*dtype, std::get<Ints>(shape)};
}

Constant ScanConstant(Scanner& scanner) {
  if (scanner.Take("none")) return {};
  const TensorType type = ScanType(scanner);
  const Attribute given = ScanPlainAttribute(scanner);
  const DType computed = AccumulationType(type.dtype);
  return VisitDType(computed, [&]<typename T>(T) {
    using List = std::conditional_t<std::is_floating_point_v<T>, Reals, Ints>;
    const List numbers = std::get<List>(Convert(given, List()).value_or(List()));
    Require(std::ssize(numbers) == type.elements(), "expected the {} elements of {}",
            type.elements(), ToString(type));
    HostTensor tensor({computed, type.shape});
    std::ranges::transform(numbers, tensor.As<T>().begin(),
                           [](auto number) { return static_cast<T>(number); });
    return Constant(Downcast(std::move(tensor), type.dtype));
  });
}

Attribute ScanAttribute(Scanner& scanner) {
  return scanner.Take("dense") ? ScanConstant(scanner) : ScanPlainAttribute(scanner);
}

class Parser {
 public:
  Parser(std::string_view text, const OpRegistry& registry) : scanner_(text), builder_(registry) {}

  Program Run() && {
    try {
      while (!scanner_.AtEnd()) ParseStatement(scanner_.Word());
    } catch (const Error& error) {
      throw error.In(fmt::format("line {}", scanner_.Line()));
    }
    Program program = std::move(builder_).Finish();
    MarkGradientsByName(program);
    return program;
  }

 private:
  // A variable's name and its version mark.
  using Key = std::pair<std::string, std::string>;
  struct Result {
    Key key;
    std::optional<TensorType> type;
  };

  Key ParseKey() {
    scanner_.Expect("%");
    std::string name = scanner_.Sees("\"") ? scanner_.QuotedText() : scanner_.Word();
    return {std::move(name), scanner_.Take("#") ? scanner_.Word() : ""};
  }

  ValueId ParseUse() {
    const Key key = ParseKey();
    const auto found = values_.find(key);
    Require(found != values_.end(), "%{} is not defined", key.first);
    return found->second;
  }

  // One item, or several in brackets.
  void ParseOneOrMany(const std::function<void()>& item) {
    scanner_.Take("[") ? scanner_.List("]", item) : item();
  }

  Values ParseUses() {
    Values values;
    ParseOneOrMany([&] { values.push_back(ParseUse()); });
    return values;
  }

  std::vector<Result> ParseResults() {
    std::vector<Result> results;
    ParseOneOrMany([&] {
      results.push_back({ParseKey()});
      if (scanner_.Take(":")) results.back().type = ScanType(scanner_);
    });
    return results;
  }

  void Define(const std::vector<Result>& results, const Values& values) {
    Require(results.size() == values.size(), "{} name(s) are given for {} result(s)",
            results.size(), values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& name = results[i].key.first;
      const TensorType type = builder_.TypeOf(values[i]);
      Require(results[i].type.value_or(type) == type, "%{} is {}", name, ToString(type));
      Require(values_.emplace(results[i].key, values[i]).second, "%{} is defined twice", name);
      builder_.Name(values[i], name);
    }
  }

  void ParseAnnotations() {
    builder_.SetRole(scanner_.Take("@backward")   ? Role::kBackward
                     : scanner_.Take("@optimize") ? Role::kOptimize
                                                  : Role::kForward);
    builder_.SetRecomputed(scanner_.Take("@recomputed"));
    builder_.SetStage(kAnyStage);
    if (scanner_.Take("@stage(")) {
      const int64_t stage = ParseInt(scanner_.Word()).value_or(-1);
      Require(stage >= 0 && stage <= INT32_MAX, "a stage is a whole number from 0");
      builder_.SetStage(static_cast<int>(stage));
      scanner_.Expect(")");
    }
    builder_.SetScope(nullptr);
    if (scanner_.Take("@scope(")) {
      builder_.SetScope(std::make_shared<const std::string>(scanner_.QuotedText()));
      scanner_.Expect(")");
    }
  }

  void ParseStatement(const std::string& word) {
    if (word == "feed" || word == "param" || word == "state") {
      const Key key = ParseKey();
      scanner_.Expect(":");
      const TensorType type = ScanType(scanner_);
      Define({{key}}, {word == "feed" ? builder_.Feed(key.first, type)
                                      : builder_.Load(key.first, type, word == "param")});
    } else if (word == "store") {
      const bool is_parameter = scanner_.Take("param");
      const ValueId value = ParseUse();
      builder_.Store(std::string(builder_.program().name(value)), value, is_parameter);
    } else if (word == "output") {
      for (const ValueId value : ParseUses()) builder_.Output(value);
    } else {
      word == "if" ? ParseConditional() : ParseOp(word);
    }
  }

  void ParseConditional() {
    const ValueId condition = ParseUse();
    scanner_.Expect("{");
    builder_.BeginBody();
    for (std::string word; (word = scanner_.Word()) != "yield";) ParseStatement(word);
    const Values yields = ParseUses();
    scanner_.Expect("}");
    scanner_.Expect("else");
    const Values old = ParseUses();
    scanner_.Expect("->");
    const std::vector<Result> results = ParseResults();
    ParseAnnotations();
    Define(results, builder_.AddConditional(condition, builder_.EndBody(), old, yields));
  }

  // Calls `item` with the name of each `name=...` up to the closing symbol.
  void ParseNamed(std::string_view close, const std::function<void(const std::string&)>& item) {
    scanner_.List(close, [&] {
      const std::string name = scanner_.Word();
      scanner_.Expect("=");
      item(name);
    });
  }

  void ParseOp(const std::string& type) {
    Arguments inputs;
    scanner_.Expect("(");
    ParseNamed(")", [&](const std::string& slot) { inputs.emplace_back(slot, ParseUses()); });
    Attributes attributes;
    if (scanner_.Take("{")) {
      ParseNamed("}", [&](const std::string& name) { attributes[name] = ScanAttribute(scanner_); });
    }
    Strings slots;
    std::vector<std::vector<Result>> results;
    scanner_.Expect("->");
    scanner_.Expect("(");
    ParseNamed(")", [&](const std::string& slot) {
      Require(FindSlot(builder_.registry().Get(type).outputs, slot) >= 0, "op {} has no output {}",
              type, slot);
      slots.push_back(slot);
      results.push_back(ParseResults());
    });
    // Looking for annotations moves on to the next line, and errors belong to this one.
    const Scanner at_op = scanner_;
    ParseAnnotations();
    const Scanner after_op = std::exchange(scanner_, at_op);
    const OpView op = builder_.Add(type, inputs, attributes, slots);
    for (size_t i = 0; i < slots.size(); ++i) Define(results[i], op.Operands(slots[i]));
    scanner_ = after_op;
  }

  Scanner scanner_;
  Builder builder_;
  std::map<Key, ValueId> values_;
};

}  // namespace

void MarkGradientsByName(Program& program) {
  for (Value& value : program.values) {
    if (value.name.ends_with(kGradSuffix))
      value.gradient_of = value.name.substr(0, value.name.size() - kGradSuffix.size());
  }
}

Program ParseText(std::string_view text, const OpRegistry& registry) {
  return Parser(text, registry).Run();
}

}  // namespace shakedown
