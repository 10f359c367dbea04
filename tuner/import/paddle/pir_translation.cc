#include "tuner/import/paddle/pir_translation.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "graph/program.h"
#include "ops/common/convert.h"
#include "tuner/import/paddle/pir_signatures.h"

namespace shakedown {
namespace {

constexpr size_t kBytesOfAnEmptyName = 32;
constexpr size_t kMostNameBytes = size_t{1} << 29;

std::string WithoutDialect(const std::string& name) { return name.substr(name.find('.') + 1); }

std::string NameAttribute(const PirOp& op, std::string_view attribute) {
  const auto found = op.attributes.find(attribute);
  const auto* const name =
      found == op.attributes.end() ? nullptr : std::get_if<std::string>(&found->second);
  Require(name != nullptr && !name->empty(), "attribute {} is missing", attribute);
  return *name;
}

// The value of a `full` or a `full_int_array` that can stand for an attribute.
std::optional<Attribute> ValueAsAttribute(const PirOp& op) {
  const auto value = op.attributes.find("value");
  if (value == op.attributes.end() || op.results.size() != 1 || op.results[0].elements.size() != 1)
    return std::nullopt;
  if (op.name == "pd_op.full_int_array") return value->second;
  const PirElement& type = op.results[0].elements[0];
  const std::optional<Attribute> number = Convert(value->second, 0.0);
  if (op.name != "pd_op.full" || !number ||
      std::ranges::any_of(type.dims, [](int64_t size) { return size != 1; }))
    return std::nullopt;
  const double real = std::get<double>(*number);
  if (type.dtype == Code(DType::kFloat64)) return real;
  if (type.dtype == Code(DType::kFloat32)) return double{ConvertNumber<float>(real)};
  return type.dtype == Code(DType::kInt32) || type.dtype == Code(DType::kInt64)
             ? Convert(real, int64_t{0})
             : std::nullopt;
}

class PirTranslator {
 public:
  ProgramDesc Run(const PirBlock& main) && {
    program_.is_pir = true;
    program_.blocks.emplace_back();
    Reserve(main);
    TranslateOps(main);
    for (VarDesc& var : program_.blocks[0].vars) var.is_data = data_.contains(var.name);
    DropUnreadConstants();
    MarkTrainingRoles(program_);
    return std::move(program_);
  }

 private:
  // No value may be named as the file names another.
  void Reserve(const PirBlock& block) {
    for (const PirOp& op : block.ops) {
      for (const char* key : {"name", "parameter_name", "output_name"}) {
        const auto found = op.attributes.find(key);
        if (found != op.attributes.end() && std::holds_alternative<std::string>(found->second))
          taken_.insert(std::get<std::string>(found->second));
      }
      for (const PirBlock& region : op.regions) Reserve(region);
    }
  }

  std::string Declare(std::string name, const PirElement& type, bool stop_gradient) {
    for (const std::string stem = name; !taken_.insert(name).second;)
      name = fmt::format("{}_{}", stem, ++renamed_);
    program_.blocks[block_].vars.push_back(
        {name, type.dtype, type.dims, type.lod_level, false, false, stop_gradient});
    return name;
  }

  // Makes a variable for each tensor of a value.
  Strings Declare(const std::string& stem, const PirValue& value) {
    Strings names;
    for (const PirElement& element : value.elements) {
      const std::string place = value.elements.size() > 1 ? fmt::format(".{}", names.size()) : "";
      names.push_back(
          Declare(fmt::format("{}_{}{}", stem, value.id, place), element, value.stop_gradient));
    }
    return names;
  }

  // Each use of a list copies its names, so a small file could fill the memory.
  void Count(const Strings& names) {
    for (const std::string& name : names) name_bytes_ += kBytesOfAnEmptyName + name.size();
    Require(name_bytes_ <= kMostNameBytes, "the program's operands are past the limit of {} MiB",
            kMostNameBytes >> 20);
  }

  void Define(const PirValue& value, Strings names) {
    Count(names);
    values_[value.id] = {std::move(names), value};
  }

  // A variable of the first block under a name that the file gives it.
  void DeclareNamed(const std::string& name, const PirValue& value, bool persistable,
                    bool is_parameter) {
    Require(value.elements.size() == 1, "{} must be one tensor", name);
    if (!declared_.insert(name).second) return;
    const PirElement& type = value.elements[0];
    program_.blocks[0].vars.push_back({name, type.dtype, type.dims, type.lod_level, persistable,
                                       is_parameter, value.stop_gradient});
  }

  struct Defined {
    Strings names;
    PirValue value;
  };

  struct FoldableConstant {
    Attribute value;
    int block = 0;
  };

  // A loop may change an outer block's constant in place after it has read it, unless that is
  // empty.
  bool MayFold(const FoldableConstant& constant) const {
    return constant.block == block_ || constant.value == Attribute(Ints());
  }

  const Defined& Operand(const PirOp& op, size_t index) const {
    Require(index < op.operands.size(), "it has too few operands");
    const auto found = values_.find(op.operands[index]);
    Require(found != values_.end(), "it reads value {}, which nothing defines", op.operands[index]);
    return found->second;
  }

  Strings NamesOf(const PirOp& op, size_t index) {
    if (index < op.operands.size() && op.operands[index] == 0) return {};
    Count(Operand(op, index).names);
    return Operand(op, index).names;
  }

  std::string OnlyName(const PirOp& op, size_t index) const {
    const Strings& names = Operand(op, index).names;
    Require(names.size() == 1, "operand {} must be one tensor", index);
    return names[0];
  }

  void Add(OpDesc op) { program_.blocks[block_].ops.push_back(std::move(op)); }
  void Assign(const std::string& from, const std::string& to) {
    Add({"assign", {{"X", {from}}}, {{"Out", {to}}}});
  }

  void TranslateOps(const PirBlock& block) {
    for (const PirOp& op : block.ops) {
      Within(fmt::format("PIR op {}", op.name), [&] {
        if (op.name == "pd_op.if") return TranslateIf(op);
        if (op.name == "pd_op.while") return TranslateWhile(op);
        if (op.name != "cf.yield" && !TranslateVariable(op) && !TranslateList(op)) TranslateOp(op);
      });
    }
  }

  bool TranslateVariable(const PirOp& op) {
    const bool is_parameter = op.name == "builtin.parameter";
    if (is_parameter || op.name == "pd_op.data" || op.name == "pd_op.feed") {
      Require(op.results.size() == 1, "it must have one result");
      const std::string name = NameAttribute(op, is_parameter ? "parameter_name" : "name");
      const bool is_rate = op.results[0].stop_gradient && name.starts_with("learning_rate");
      // The state of a recurrent layer's dropout is a parameter that is not saved.
      const bool persistable = op.results[0].persistable;
      DeclareNamed(name, op.results[0], persistable, is_parameter && persistable && !is_rate);
      if (!is_parameter) data_.insert(name);
      Define(op.results[0], {name});
      return true;
    }
    const char* const key = op.name == "builtin.set_parameter"   ? "parameter_name"
                            : op.name == "builtin.shadow_output" ? "output_name"
                            : op.name == "pd_op.fetch"           ? "name"
                                                                 : nullptr;
    if (key == nullptr) return false;
    const std::string name = NameAttribute(op, key);
    const PirValue& value = Operand(op, 0).value;
    const bool persistable =
        op.name == "builtin.set_parameter" || (op.name != "pd_op.fetch" && value.persistable);
    DeclareNamed(name, value, persistable, false);
    if (OnlyName(op, 0) != name) Assign(OnlyName(op, 0), name);
    if (!persistable) Add({"fetch", {{"X", {name}}}});
    for (const PirValue& result : op.results) Define(result, {name});
    return true;
  }

  // A list is the names of its tensors, and a stack has one name for its three values.
  bool TranslateList(const PirOp& op) {
    Strings names;
    if (op.name == "builtin.combine") {
      for (size_t i = 0; i < op.operands.size(); ++i)
        names.push_back(NamesOf(op, i).empty() ? "" : OnlyName(op, i));
    } else if (op.name == "cf.stack_create") {
      names = {Declare("stack", PirElement(), true)};
    } else if (op.name == "pd_op.coalesce_tensor" && op.attributes.contains("copy_data") &&
               op.attributes.at("copy_data") == Attribute(true)) {
      // A recurrent layer lays its weights side by side for cuDNN, and goes on using each.
      for (size_t i = 0; i < op.results.size(); ++i)
        Define(op.results[i], i == 0 ? NamesOf(op, 0) : Strings());
      return true;
    } else if (op.name == "builtin.slice") {
      const Strings& all = Operand(op, 0).names;
      Require(op.attributes.contains("index") &&
                  std::holds_alternative<int64_t>(op.attributes.at("index")),
              "attribute index is missing");
      names = {all[NormalizeAxis(std::get<int64_t>(op.attributes.at("index")), std::ssize(all))]};
    } else if (op.name == "builtin.split") {
      names = Operand(op, 0).names;
      Require(names.size() == op.results.size(), "it splits {} tensors into {}", names.size(),
              op.results.size());
      for (size_t i = 0; i < names.size(); ++i) Define(op.results[i], {names[i]});
      return true;
    } else {
      return false;
    }
    for (const PirValue& result : op.results) Define(result, names);
    return true;
  }

  // Translates a region as a new block, and returns its number. `finish` gets what it yields.
  template <typename Finish>
  int TranslateRegion(const PirBlock& region, size_t results, const Finish& finish) {
    const int outer = std::exchange(block_, static_cast<int>(program_.blocks.size()));
    program_.blocks.push_back({.parent = outer});
    TranslateOps(region);
    const bool yields = !region.ops.empty() && region.ops.back().name == "cf.yield";
    Require((yields ? region.ops.back().operands.size() : 0) == results,
            "its block must yield {} value(s)", results);
    if (yields) finish(region.ops.back());
    return std::exchange(block_, outer);
  }

  // As Paddle 2 writes it: a conditional block for each branch, and select_input for each result.
  void TranslateIf(const PirOp& op) {
    Require(op.regions.size() == 2, "it must have two regions");
    const std::string holds = OnlyName(op, 0);
    const std::string mask = Declare(holds + ".mask", {Code(DType::kInt32)}, true);
    const std::string fails = Declare(holds + ".not", {Code(DType::kBool)}, true);
    Add({"cast", {{"X", {holds}}}, {{"Out", {mask}}}, {{"out_dtype", Code(DType::kInt32)}}});
    Add({"logical_not", {{"X", {holds}}}, {{"Out", {fails}}}});
    std::vector<Strings> branches(op.results.size());
    for (const size_t branch : {0, 1}) {
      for (size_t i = 0; i < op.results.size(); ++i) {
        Require(op.results[i].elements.size() == 1, "each result must be one tensor");
        branches[i].insert(branches[i].begin(),
                           Declare(branch == 0 ? "then" : "else", op.results[i])[0]);
      }
      const int block =
          TranslateRegion(op.regions[branch], op.results.size(), [&](const PirOp& yield) {
            for (size_t i = 0; i < branches.size(); ++i)
              Assign(OnlyName(yield, i), branches[i].front());
          });
      Add({"conditional_block",
           {{"Cond", {branch == 0 ? holds : fails}}},
           {},
           {{"is_scalar_condition", true}},
           {},
           block});
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      Define(op.results[i], Declare("if", op.results[i]));
      Add({"select_input",
           {{"X", branches[i]}, {"Mask", {mask}}},
           {{"Out", values_.at(op.results[i].id).names}}});
    }
  }

  // The operands and the yields are the condition and then the carried values.
  void TranslateWhile(const PirOp& op) {
    Require(op.regions.size() == 1 && op.regions[0].arguments.size() + 1 == op.operands.size() &&
                op.results.size() + 1 == op.operands.size(),
            "its operands, arguments and results do not match");
    Strings carried = {Declare(OnlyName(op, 0) + ".loop", {Code(DType::kBool)}, true)};
    std::vector<PirElement> types = {{Code(DType::kBool)}};
    for (size_t i = 0; i < op.results.size(); ++i) {
      Require(op.results[i].elements.size() == 1, "each result must be one tensor");
      Define(op.results[i], Declare("while", op.results[i]));
      carried.push_back(values_.at(op.results[i].id).names[0]);
      types.push_back(op.results[i].elements[0]);
      Define(op.regions[0].arguments[i], {carried.back()});
    }
    for (size_t i = 0; i < carried.size(); ++i) Assign(OnlyName(op, i), carried[i]);
    const int block = TranslateRegion(op.regions[0], carried.size(), [&](const PirOp& yield) {
      // All are read before any is written, since a yield may be another's argument.
      Strings next;
      for (size_t i = 0; i < carried.size(); ++i)
        Assign(OnlyName(yield, i),
               next.emplace_back(Declare(carried[i] + ".next", types[i], false)));
      for (size_t i = 0; i < carried.size(); ++i) Assign(next[i], carried[i]);
    });
    Add({"while", {{"Condition", {carried[0]}}}, {}, {}, {}, block});
  }

  static void TranslateAttributes(const PirOp& op, const Strings& rules, OpDesc& desc) {
    desc.attributes = op.attributes;
    desc.opaque_attributes = op.opaque_attributes;
    Strings all = rules;
    all.emplace_back("struct_name=op_namescope");
    for (const std::string& rule : all) {
      const Strings sides = Split(rule, '=');
      if (sides[0].ends_with(':')) {
        desc.attributes[sides[0].substr(0, sides[0].size() - 1)] = sides[1] == "true";
      } else if (auto attribute = desc.attributes.extract(sides[0])) {
        desc.attributes[sides[1]] = std::move(attribute.mapped());
      }
    }
    if (op.name == "pd_op.full_int_array" && op.results.size() == 1 &&
        op.results[0].elements.size() == 1)
      desc.attributes["shape"] = op.results[0].elements[0].dims;
  }

  static std::string SlotAt(const Strings& slots, size_t index) {
    if (!slots.empty() && slots.back().ends_with("...") && index + 1 >= slots.size())
      return slots.back().substr(0, slots.back().size() - 3);
    return index < slots.size() ? slots[index] : "";
  }

  void TranslateOp(const PirOp& op) {
    const std::string name = WithoutDialect(op.name);
    const bool is_paddles = op.name.starts_with("pd_op.") || op.name.starts_with("cf.");
    const PirSignature* const found =
        is_paddles ? FindPirSignature(name, op.operands.size()) : nullptr;
    const PirSignature& signature =
        found != nullptr ? *found : PirSignature{op.name, {"X..."}, {"Out..."}};
    OpDesc desc{signature.type};
    TranslateAttributes(op, signature.attributes, desc);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::string slot = SlotAt(signature.operands, i);
      const Strings names = NamesOf(op, i);
      if (std::ranges::all_of(names, &std::string::empty) || slot == "-") continue;
      if (slot.empty()) Fail(ErrorType::kUnimplemented, "operand {} is not supported", i);
      if (const auto constant = constants_.find(names[0]);
          slot.starts_with('@') && names.size() == 1 && constant != constants_.end() &&
          MayFold(constant->second)) {
        desc.attributes[slot.substr(1)] = constant->second.value;
      } else {
        std::ranges::copy(names, std::back_inserter(desc.inputs[slot]));
      }
    }
    for (size_t i = 0; i < op.results.size(); ++i)
      TranslateResult(op, i, SlotAt(signature.results, i), desc);
    desc.inputs.erase("~Target");
    if (const std::optional<Attribute> value = ValueAsAttribute(op);
        value && desc.outputs.contains("Out"))
      constants_[desc.outputs.at("Out")[0]] = {*value, block_};
    Add(std::move(desc));
  }

  void TranslateResult(const PirOp& op, size_t index, const std::string& token, OpDesc& desc) {
    const PirValue& result = op.results[index];
    // The first version has a result that holds the input's shape, for the gradient op.
    if (token.empty()) return Define(result, op.operands.empty() ? Strings() : NamesOf(op, 0));
    if (token == "-") return Define(result, {});
    const Strings sides = Split(token, '=');
    Strings names;
    if (sides.size() == 1) {
      names = Declare(WithoutDialect(op.name), result);
    } else if (desc.inputs.contains(sides[1])) {
      names = desc.inputs.at(sides[1]);
      for (const std::string& changed : names) constants_.erase(changed);
    }
    Define(result, names);
    if (!names.empty()) std::ranges::copy(names, std::back_inserter(desc.outputs[sides[0]]));
  }

  // Most constants are there only to be an attribute, and a list of them may be empty.
  void DropUnreadConstants() {
    std::set<std::string_view> read;
    for (const BlockDesc& block : program_.blocks) {
      for (const OpDesc& op : block.ops) {
        for (const auto& [slot, names] : op.inputs) read.insert(names.begin(), names.end());
      }
    }
    std::erase_if(constants_, [&](const auto& constant) { return read.contains(constant.first); });
    for (BlockDesc& block : program_.blocks) {
      std::erase_if(block.ops, [&](const OpDesc& op) {
        return op.inputs.empty() && op.outputs.contains("Out") &&
               constants_.contains(op.outputs.at("Out").front());
      });
    }
  }

  ProgramDesc program_;
  int block_ = 0;
  int64_t renamed_ = 0;
  size_t name_bytes_ = 0;
  std::unordered_map<int64_t, Defined> values_;
  // By variable, until an op writes it in place.
  std::unordered_map<std::string, FoldableConstant> constants_;
  std::set<std::string> taken_;
  std::set<std::string> declared_;
  std::set<std::string> data_;
};

}  // namespace

ProgramDesc TranslatePir(const PirBlock& program) { return PirTranslator().Run(program); }

}  // namespace shakedown
