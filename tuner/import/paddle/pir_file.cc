#include "tuner/import/paddle/pir_file.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/json.h"
#include "graph/wire_limits.h"

namespace shakedown {
namespace {

constexpr int64_t kNewestPirVersion = 4;

// A data type by its name in an attribute, or in the type of a tensor.
std::optional<int64_t> PirDataType(const std::string& name) {
  static const std::map<std::string, int64_t> codes = {{"bool", 0},
                                                       {"0.t_bool", 0},
                                                       {"int16", 1},
                                                       {"0.t_i16", 1},
                                                       {"int32", 2},
                                                       {"0.t_i32", 2},
                                                       {"int64", 3},
                                                       {"0.t_i64", 3},
                                                       {"float16", 4},
                                                       {"0.t_f16", 4},
                                                       {"float32", 5},
                                                       {"0.t_f32", 5},
                                                       {"float64", 6},
                                                       {"0.t_f64", 6},
                                                       {"uint8", 20},
                                                       {"0.t_ui8", 20},
                                                       {"int8", 21},
                                                       {"0.t_i8", 21},
                                                       {"bfloat16", 22},
                                                       {"0.t_bf16", 22},
                                                       {"complex64", 23},
                                                       {"0.t_c64", 23},
                                                       {"complex128", 24},
                                                       {"0.t_c128", 24},
                                                       {"Undefined(ALL_DTYPE)", -1}};
  const auto found = codes.find(name);
  return found == codes.end() ? std::nullopt : std::optional(found->second);
}

const SortedJson& ListAt(const SortedJson& object, const char* key) {
  static const SortedJson none = SortedJson::array();
  const SortedJson& list = object.contains(key) ? object.at(key) : none;
  Require(list.is_array(), "the PIR program is damaged: \"{}\" must be a list", key);
  return list;
}

std::optional<Attribute> PirNumber(const SortedJson& number) {
  if (number.is_boolean()) return number.get<bool>();
  if (number.is_number_float()) return number.get<double>();
  if (number.is_number()) return number.get<int64_t>();
  return std::nullopt;
}

// A list of numbers is one of integers unless it has a float.
std::optional<Attribute> PirList(const std::vector<std::optional<Attribute>>& items) {
  Ints integers;
  Reals reals;
  Strings texts;
  for (const std::optional<Attribute>& item : items) {
    if (!item) return std::nullopt;
    if (const auto* text = std::get_if<std::string>(&*item)) texts.push_back(*text);
    if (const auto* real = std::get_if<double>(&*item)) reals.push_back(*real);
    if (!std::holds_alternative<int64_t>(*item) && !std::holds_alternative<bool>(*item)) continue;
    integers.push_back(std::get<int64_t>(Convert(*item, int64_t{0}).value()));
    reals.push_back(static_cast<double>(integers.back()));
  }
  if (integers.size() == items.size()) return integers;
  if (reals.size() == items.size()) return reals;
  return texts.size() == items.size() ? std::optional<Attribute>(texts) : std::nullopt;
}

// Empty for a kind that has no plain value, such as a place.
std::optional<Attribute> PirAttribute(const SortedJson& attribute) {
  const std::string kind = attribute.at("#");
  if (attribute.contains("VD")) {
    const std::string word = attribute.at("VD");
    return word == "INF" ? HUGE_VAL : word == "-INF" ? -HUGE_VAL : std::nan("");
  }
  const SortedJson& data = attribute.contains("D") ? attribute.at("D") : attribute;
  if (kind == "0.a_str") return data.get<std::string>();
  if (kind == "1.a_intarray") return data.get<Ints>();
  if (kind == "0.a_f32")
    return double{
        static_cast<float>(std::clamp(data.get<double>(), -0x1.fffffep127, 0x1.fffffep127))};
  if (kind == "0.a_f64") return data.get<double>();
  // A scalar is its data type and its value.
  if (kind == "1.a_scalar") return PirNumber(data.at(1));
  if (kind == "1.a_dtype") return PirDataType(data);
  if (kind != "0.a_array") return PirNumber(data);
  std::vector<std::optional<Attribute>> items;
  for (const SortedJson& item : ListAt(attribute, "D")) items.push_back(PirAttribute(item));
  return PirList(items);
}

PirElement PirElementOf(const SortedJson& type) {
  if (type.at("#") != "0.t_dtensor") return {};
  const SortedJson& data = type.at("D");
  // A type that we do not know gets a code that names none.
  return {PirDataType(data.at(0).at("#")).value_or(-1), data.at(1).get<Shape>(),
          static_cast<int>(data.at(3).size())};
}

PirValue PirValueOf(const SortedJson& value) {
  PirValue result{value.at(value.contains("%") ? "%" : "#").get<int64_t>()};
  const SortedJson& type = value.at("TT");
  if (type.at("#") == "0.t_vec") {
    for (const SortedJson& element : ListAt(type, "D"))
      result.elements.push_back(PirElementOf(element));
  } else if (type.at("#") != "NULL") {
    result.elements.push_back(PirElementOf(type));
  }
  return result;
}

class PirReader {
 public:
  PirBlock Region(const SortedJson& region) {
    PirBlock block;
    const SortedJson& blocks = ListAt(region, "blocks");
    Require(blocks.size() <= 1, "the PIR program is damaged: a region has {} blocks",
            blocks.size());
    if (blocks.empty()) return block;
    for (const SortedJson& argument : ListAt(blocks.at(0), "args"))
      block.arguments.push_back(Counted(argument));
    for (const SortedJson& op : ListAt(blocks.at(0), "ops")) {
      count_op_();
      block.ops.push_back(op.at("#") == "p" ? Parameter(op) : Operation(op));
    }
    return block;
  }

 private:
  PirValue Counted(const SortedJson& value) {
    count_value_();
    return PirValueOf(value);
  }

  static bool IsSet(const SortedJson& flag) {
    return flag.is_boolean() ? flag.get<bool>() : flag.get<int64_t>() != 0;
  }

  // `A` is [distributed, is a parameter, clip, name], and `OA` [persistable, stop gradient,
  // trainable].
  PirOp Parameter(const SortedJson& saved) {
    PirOp op{.name = "builtin.parameter", .results = {Counted(saved.at("O"))}};
    op.attributes["parameter_name"] = saved.at("A").at(3).get<std::string>();
    op.results[0].persistable = !saved.contains("OA") || IsSet(saved.at("OA").at(0));
    op.results[0].stop_gradient = saved.contains("OA") && IsSet(saved.at("OA").at(1));
    return op;
  }

  static void MarkResults(const SortedJson& saved, std::vector<PirValue>& results) {
    for (const SortedJson& attribute : ListAt(saved, "OA")) {
      const bool stops = attribute.at("N") == "stop_gradient";
      if (!stops && attribute.at("N") != "persistable") continue;
      const SortedJson& flags = ListAt(attribute.at("AT"), "D");
      for (size_t i = 0; i < std::min(flags.size(), results.size()); ++i)
        (stops ? results[i].stop_gradient : results[i].persistable) = IsSet(flags.at(i).at("D"));
    }
  }

  PirOp Operation(const SortedJson& saved) {
    static const std::map<std::string, std::string> dialects = {{"0.", "builtin."},
                                                                {"1.", "pd_op."},
                                                                {"2.", "cf."},
                                                                {"3.", "custom_op."},
                                                                {"4.", "dist_op."}};
    PirOp op{saved.at("#")};
    if (const auto dialect = dialects.find(op.name.substr(0, 2)); dialect != dialects.end())
      op.name.replace(0, 2, dialect->second);
    for (const SortedJson& operand : ListAt(saved, "I")) op.operands.push_back(operand.at("%"));
    for (const SortedJson& result : ListAt(saved, "O")) op.results.push_back(Counted(result));
    MarkResults(saved, op.results);
    for (const SortedJson& attribute : ListAt(saved, "A")) {
      const std::string name = attribute.at("N");
      if (std::optional<Attribute> value = PirAttribute(attribute.at("AT"))) {
        op.attributes[name] = *std::move(value);
      } else {
        op.opaque_attributes.push_back(name);
      }
    }
    for (const SortedJson& region : ListAt(saved, "regions")) op.regions.push_back(Region(region));
    return op;
  }

  EntryCounter count_op_{"ops", kMaxStoredOps};
  EntryCounter count_value_{"values", kMaxStoredValues};
};

}  // namespace

bool LooksLikePir(std::string_view bytes) {
  // A ProgramDesc starts with a newline too, and then with the length of its first block.
  const size_t brace = bytes.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (brace == std::string_view::npos || bytes[brace] != '{')
    return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  const size_t key = bytes.find_first_not_of(" \t\r\n", brace + 1);
  return key != std::string_view::npos && bytes[key] == '"';
}

PirBlock ParsePir(std::string_view text) {
  try {
    const auto file = ParseJson<SortedJson>(text, kMaxPirBytes);
    Require(file.contains("base_code") && file.at("base_code").value("magic", "") == "pir",
            "it is JSON, but not a Paddle program");
    const int64_t version = file.at("base_code").at("version");
    if (version < 1 || version > kNewestPirVersion)
      Fail(ErrorType::kUnimplemented, "it has PIR version {}, and only 1 to {} are read", version,
           kNewestPirVersion);
    return PirReader().Region(file.at("program").at("regions").at(0));
  } catch (const SortedJson::exception& error) {
    Fail(ErrorType::kInvalidArgument, "the PIR program is damaged: {}", error.what());
  }
}

}  // namespace shakedown
