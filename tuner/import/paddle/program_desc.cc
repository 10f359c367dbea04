#include "tuner/import/paddle/program_desc.h"

#include <algorithm>
#include <climits>
#include <functional>

#include "graph/program.h"
#include "graph/wire_limits.h"
#include "tuner/import/paddle/pir_translation.h"
#include "tuner/import/paddle/program_desc.pb.h"

namespace shakedown {
namespace {

using WireAttr = wire::OpDesc::Attr;
using WireSlots = google::protobuf::RepeatedPtrField<wire::OpDesc::Slot>;

constexpr int kDenseTensor = 7;
constexpr int kStepScopes = 11;
constexpr std::string_view kEmptyVariable = "@EMPTY@";

enum AttrType {
  kInt = 0,
  kFloat = 1,
  kString = 2,
  kInts = 3,
  kFloats = 4,
  kStrings = 5,
  kBoolean = 6,
  kBooleans = 7,
  kBlock = 8,
  kLong = 9,
  kLongs = 11,
  kFloat64s = 12,
  kVariable = 13,
  kVariables = 14,
  kFloat64 = 15,
  kScalar = 16,
  kScalars = 17,
};

enum ScalarType { kScalarBoolean = 1, kScalarLong = 2, kScalarFloat64 = 3 };

template <typename List, typename Repeated>
List ToList(const Repeated& repeated) {
  return List(repeated.begin(), repeated.end());
}

std::optional<Attribute> FromWire(const wire::OpDesc::Scalar& scalar) {
  if (scalar.type() == kScalarBoolean) return scalar.b();
  if (scalar.type() == kScalarLong) return scalar.i();
  if (scalar.type() == kScalarFloat64) return scalar.r();
  return std::nullopt;
}

std::optional<Attribute> ScalarsFromWire(const WireAttr& attr) {
  Ints ints;
  Reals reals;
  for (const wire::OpDesc::Scalar& scalar : attr.scalars()) {
    if (scalar.type() == kScalarFloat64) reals.push_back(scalar.r());
    if (scalar.type() == kScalarLong) ints.push_back(scalar.i());
    if (scalar.type() == kScalarBoolean) ints.push_back(scalar.b() ? 1 : 0);
  }
  if (std::ssize(ints) == attr.scalars_size()) return ints;
  if (std::ssize(reals) == attr.scalars_size()) return reals;
  return std::nullopt;
}

std::optional<Attribute> FromWire(const WireAttr& attr) {
  switch (attr.type()) {
    case kInt:
      return attr.i();
    case kLong:
      return attr.l();
    case kFloat:
      return attr.f();
    case kFloat64:
      return attr.float64();
    case kString:
      return attr.s();
    case kBoolean:
      return attr.b();
    case kInts:
      return ToList<Ints>(attr.ints());
    case kLongs:
      return ToList<Ints>(attr.longs());
    case kBooleans:
      return ToList<Ints>(attr.bools());
    case kFloats:
      return ToList<Reals>(attr.floats());
    case kFloat64s:
      return ToList<Reals>(attr.float64s());
    case kStrings:
      return ToList<Strings>(attr.strings());
    case kScalar:
      return FromWire(attr.scalar());
    case kScalars:
      return ScalarsFromWire(attr);
    default:
      return std::nullopt;
  }
}

OpDesc::Slots FromWire(const WireSlots& saved) {
  OpDesc::Slots slots;
  for (const wire::OpDesc::Slot& slot : saved) {
    auto names = ToList<Strings>(slot.arguments());
    std::ranges::replace(names, kEmptyVariable, std::string());
    if (!std::ranges::all_of(names, &std::string::empty)) slots[slot.parameter()] = names;
  }
  return slots;
}

OpDesc FromWire(const wire::OpDesc& saved) {
  OpDesc op{saved.type(), FromWire(saved.inputs()), FromWire(saved.outputs())};
  for (const WireAttr& attr : saved.attrs()) {
    if (attr.type() == kBlock && attr.name() == "sub_block") {
      op.sub_block = attr.block_idx();
    } else if (attr.type() == kVariable ||
               (attr.type() == kVariables && attr.vars_name_size() > 0)) {
      // The op reads these variables, so they become the input "@<attribute>".
      op.inputs["@" + attr.name()] =
          attr.type() == kVariable ? Strings{attr.var_name()} : ToList<Strings>(attr.vars_name());
    } else if (std::optional<Attribute> value = FromWire(attr)) {
      op.attributes[attr.name()] = *std::move(value);
    } else {
      op.opaque_attributes.push_back(attr.name());
    }
  }
  return op;
}

VarDesc FromWire(const wire::VarDesc& saved) {
  VarDesc var{.name = saved.name(),
              .persistable = saved.persistable(),
              .is_parameter = saved.is_parameter(),
              .stop_gradient = saved.stop_gradient(),
              .is_data = saved.need_check_feed()};
  if (saved.type().type() == kDenseTensor && saved.type().has_dense_tensor()) {
    const wire::VarDesc::DenseTensor& dense = saved.type().dense_tensor();
    var.dtype = dense.tensor().data_type();
    var.dims = ToList<Shape>(dense.tensor().dims());
    var.lod_level = dense.lod_level();
  }
  return var;
}

bool FitsInt32(int64_t number) { return number >= INT32_MIN && number <= INT32_MAX; }

// Writes the smallest kind that is exact: Paddle converts attributes only to larger kinds.
struct AttrWriter {
  WireAttr& attr;

  AttrType operator()(bool flag) const {
    attr.set_b(flag);
    return kBoolean;
  }
  AttrType operator()(int64_t number) const {
    FitsInt32(number) ? attr.set_i(static_cast<int32_t>(number)) : attr.set_l(number);
    return attr.has_i() ? kInt : kLong;
  }
  AttrType operator()(double number) const {
    FitsFloat(number) ? attr.set_f(static_cast<float>(number)) : attr.set_float64(number);
    return attr.has_f() ? kFloat : kFloat64;
  }
  AttrType operator()(const std::string& text) const {
    attr.set_s(text);
    return kString;
  }
  AttrType operator()(const Ints& list) const {
    const bool fits = std::ranges::all_of(list, FitsInt32);
    for (const int64_t x : list) fits ? attr.add_ints(static_cast<int>(x)) : attr.add_longs(x);
    return fits ? kInts : kLongs;
  }
  AttrType operator()(const Reals& list) const {
    const bool fits = std::ranges::all_of(list, FitsFloat);
    for (const double x : list) {
      fits ? attr.add_floats(static_cast<float>(x)) : attr.add_float64s(x);
    }
    return fits ? kFloats : kFloat64s;
  }
  AttrType operator()(const Strings& list) const {
    for (const std::string& text : list) attr.add_strings(text);
    return kStrings;
  }
  AttrType operator()(const Constant& /*tensor*/) const {
    Fail(ErrorType::kUnimplemented, "a ProgramDesc cannot hold a tensor as an attribute");
  }
};

void ToWire(const OpDesc::Slots& slots, WireSlots& saved) {
  for (const auto& [parameter, names] : slots) {
    wire::OpDesc::Slot& slot = *saved.Add();
    slot.set_parameter(parameter);
    for (const std::string& name : names) {
      slot.add_arguments(name.empty() ? std::string(kEmptyVariable) : name);
    }
  }
}

void ToWire(const OpDesc& op, wire::OpDesc& saved) {
  saved.set_type(op.type);
  ToWire(op.inputs, *saved.mutable_inputs());
  ToWire(op.outputs, *saved.mutable_outputs());
  for (const auto& [name, value] : op.attributes) {
    WireAttr& attr = *saved.add_attrs();
    attr.set_name(name);
    attr.set_type(std::visit(AttrWriter{attr}, value));
  }
  if (op.sub_block) {
    WireAttr& attr = *saved.add_attrs();
    attr.set_name("sub_block");
    attr.set_type(kBlock);
    attr.set_block_idx(*op.sub_block);
  }
}

void ToWire(const VarDesc& var, wire::VarDesc& saved) {
  saved.set_name(var.name);
  saved.set_persistable(var.persistable);
  saved.set_is_parameter(var.is_parameter);
  if (var.is_data) saved.set_need_check_feed(true);
  if (var.stop_gradient) saved.set_stop_gradient(true);
  saved.mutable_type()->set_type(var.dtype ? kDenseTensor : kStepScopes);
  if (!var.dtype) return;
  wire::VarDesc::DenseTensor& dense = *saved.mutable_type()->mutable_dense_tensor();
  dense.set_lod_level(var.lod_level);
  dense.mutable_tensor()->set_data_type(static_cast<int>(*var.dtype));
  dense.mutable_tensor()->mutable_dims()->Add(var.dims.begin(), var.dims.end());
}

void RequireWithinLimits(std::string_view bytes) {
  constexpr int64_t kMaxBlocks = 100'000;
  EntryCounter count_block("blocks", kMaxBlocks);
  EntryCounter count_op("ops", kMaxStoredOps);
  EntryCounter count_variable("variables", kMaxStoredValues);
  ForEachNestedField(bytes, [&](int field, std::string_view block) {
    if (field != wire::ProgramDesc::kBlocksFieldNumber) return;
    count_block();
    ForEachNestedField(block, [&](int inner, std::string_view /*entry*/) {
      if (inner == wire::BlockDesc::kOpsFieldNumber) count_op();
      if (inner == wire::BlockDesc::kVarsFieldNumber) count_variable();
    });
  });
}

}  // namespace

ProgramDesc ParseProgramDesc(std::string_view bytes) {
  if (LooksLikePir(bytes)) {
    ProgramDesc translated = TranslatePir(ParsePir(bytes));
    ReachableOps(translated);
    return translated;
  }
  RequireWithinLimits(bytes);
  google::protobuf::Arena arena;
  wire::ProgramDesc& saved = *wire::ProgramDesc::default_instance().New(&arena);
  const bool parsed = saved.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
                      saved.IsInitialized() && !saved.blocks().empty();
  Require(parsed, "not a Paddle ProgramDesc, or a damaged one");

  ProgramDesc program;
  for (const wire::BlockDesc& saved_block : saved.blocks()) {
    BlockDesc& block = program.blocks.emplace_back();
    block.parent = saved_block.parent_idx();
    block.vars.reserve(saved_block.vars_size());
    block.ops.reserve(saved_block.ops_size());
    for (const wire::VarDesc& var : saved_block.vars()) block.vars.push_back(FromWire(var));
    for (const wire::OpDesc& op : saved_block.ops()) block.ops.push_back(FromWire(op));
  }
  ReachableOps(program);
  return program;
}

std::string Serialize(const ProgramDesc& program) {
  wire::ProgramDesc saved;
  saved.mutable_version()->set_version(0);
  for (const BlockDesc& block : program.blocks) {
    wire::BlockDesc& saved_block = *saved.add_blocks();
    saved_block.set_idx(saved.blocks_size() - 1);
    saved_block.set_parent_idx(block.parent);
    for (const VarDesc& var : block.vars) ToWire(var, *saved_block.add_vars());
    for (const OpDesc& op : block.ops) ToWire(op, *saved_block.add_ops());
  }
  return saved.SerializeAsString();
}

std::vector<const OpDesc*> ReachableOps(const ProgramDesc& program) {
  std::vector<const OpDesc*> ops;
  std::vector<bool> entered(program.blocks.size());
  const std::function<void(int, int)> enter = [&](int block, int depth) {
    Require(block >= 0 && block < std::ssize(entered), "there is no block {}", block);
    Require(!entered[block], "block {} is run by more than one op", block);
    Require(depth <= kMaxBlockDepth, "blocks nest deeper than the limit of {}", kMaxBlockDepth);
    entered[block] = true;
    for (const OpDesc& op : program.blocks[block].ops) {
      ops.push_back(&op);
      // A gradient op that runs a block is unsupported anyway, and its block may be shared.
      if (op.sub_block && !op.type.ends_with("_grad")) enter(*op.sub_block, depth + 1);
    }
  };
  enter(0, 0);
  return ops;
}

int64_t RoleBits(const OpDesc& op) {
  const auto found = op.attributes.find("op_role");
  const auto* bits = found == op.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return bits == nullptr ? 0 : *bits;
}

}  // namespace shakedown
