#include "tuner/import/torch/aten_call.h"

#include <algorithm>

#include "ops/common/convert.h"

namespace shakedown::aten {

const TensorRef& FxFrame::TensorNamed(const std::string& name) const {
  const auto found = tensors.find(name);
  Require(found != tensors.end(), "it reads '{}', which is no tensor", name);
  return found->second;
}

const TensorMeta& AtenCall::meta() const {
  Require(!node_.outputs.empty(), "it has no result");
  return frame_.graph.MetaOf(node_.outputs[0]);
}

const TensorMeta& AtenCall::MetaOf(std::string_view name) {
  return frame_.graph.MetaOf(Get(name).text);
}

const FxArgument* AtenCall::Find(std::string_view name) {
  read_.emplace(name);
  for (const auto& [key, argument] : node_.inputs) {
    if (key == name && argument.kind != FxArgument::Kind::kNone) return &argument;
  }
  return nullptr;
}

const FxArgument& AtenCall::Get(std::string_view name) {
  const FxArgument* const argument = Find(name);
  if (argument == nullptr)
    Fail(ErrorType::kUnimplemented, "it is not supported without the argument {}", name);
  return *argument;
}

bool AtenCall::Has(std::string_view name) { return Find(name) != nullptr; }

bool AtenCall::IsScalar(std::string_view name) {
  return Has(name) &&
         (Get(name).kind == FxArgument::Kind::kScalar || frame_.scalars.contains(Get(name).text));
}

std::string_view AtenCall::first() const {
  Require(!node_.inputs.empty(), "it has no argument");
  return node_.inputs[0].first;
}

Scalar AtenCall::ScalarOf(const FxArgument& argument) {
  if (argument.kind == FxArgument::Kind::kScalar) return argument.scalar;
  if (frame_.scalars.contains(argument.text)) return frame_.scalars.at(argument.text);
  const Expr tensor = frame_.TensorNamed(argument.text)->Read();
  const std::optional<HostTensor> known = builder_.Known(tensor);
  if (!known || tensor.elements() != 1)
    Fail(ErrorType::kUnimplemented, "it needs {} as one number that is known before the first step",
         argument.text);
  return tensor.is_float() ? Scalar::Float(known->At(0))
                           : Scalar::Integer(ConvertNumber<int64_t>(known->At(0)));
}

Expr AtenCall::TensorOf(const FxArgument& argument) {
  if (argument.kind == FxArgument::Kind::kNone) return {};
  if (argument.kind != FxArgument::Kind::kScalar && !frame_.scalars.contains(argument.text))
    return frame_.TensorNamed(argument.text)->Read();
  const Scalar scalar = ScalarOf(argument);
  if (scalar.is_float) return builder_.Full({}, scalar.real, DType::kFloat32);
  return builder_.Emit(
      "fill_constant", {},
      {{"dtype", Code(DType::kInt64)}, {"str_value", std::to_string(scalar.integer)}});
}

Expr AtenCall::Tensor(std::string_view name) { return Has(name) ? TensorOf(Get(name)) : Expr(); }

Exprs AtenCall::Tensors(std::string_view name) {
  Exprs tensors;
  for (const FxArgument& item : Get(name).items) tensors.push_back(TensorOf(item));
  Require(!tensors.empty(), "{} holds no tensor", name);
  return tensors;
}

int64_t AtenCall::Int(std::string_view name, std::optional<int64_t> otherwise) {
  if (otherwise && !Has(name)) return *otherwise;
  const Scalar scalar = ScalarOf(Get(name));
  return scalar.is_float ? ConvertNumber<int64_t>(scalar.real) : scalar.integer;
}

double AtenCall::Real(std::string_view name, std::optional<double> otherwise) {
  return otherwise && !Has(name) ? *otherwise : ScalarOf(Get(name)).real;
}

Ints AtenCall::IntList(std::string_view name, Ints otherwise) {
  if (!Has(name)) return otherwise;
  if (Get(name).kind != FxArgument::Kind::kList) return {Int(name)};
  Ints numbers;
  for (const FxArgument& item : Get(name).items) numbers.push_back(ScalarOf(item).integer);
  return numbers;
}

Ints AtenCall::Sizes(std::string_view name, int count, const Ints& otherwise) {
  constexpr int64_t kLargest = 1 << 24;
  Ints sizes = IntList(name);
  if (sizes.empty()) sizes = otherwise;
  if (sizes.size() == 1) sizes.resize(count, sizes[0]);
  Require(
      std::ssize(sizes) == count &&
          std::ranges::all_of(sizes, [](int64_t size) { return size >= 0 && size <= kLargest; }),
      "{} must have {} sizes from 0 to {}, not {}", name, count, kLargest, ToString(sizes));
  return sizes;
}

Reals AtenCall::RealList(std::string_view name) {
  Reals numbers;
  if (!Has(name)) return numbers;
  for (const FxArgument& item : Get(name).items) numbers.push_back(ScalarOf(item).real);
  return numbers;
}

std::string AtenCall::Text(std::string_view name, const std::string& otherwise) {
  return Has(name) ? Get(name).text : otherwise;
}

void AtenCall::Ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read_.emplace(name);
}

std::optional<AtenCall> AtenCall::Source(std::string_view name,
                                         std::initializer_list<std::string_view> ops) {
  const auto found = frame_.producers.find(Get(name).text);
  if (found == frame_.producers.end() || std::ranges::count(ops, found->second->op) == 0 ||
      Reference(name)->was_written())
    return std::nullopt;
  return AtenCall(builder_, frame_, *found->second);
}

const TensorRef& AtenCall::Reference(std::string_view name) {
  return frame_.TensorNamed(Get(name).text);
}

const TensorRef& AtenCall::FirstTensor() const {
  for (const auto& [name, argument] : node_.inputs) {
    if (argument.kind == FxArgument::Kind::kText) continue;
    return frame_.TensorNamed(argument.items.empty() ? argument.text : argument.items[0].text);
  }
  Fail(ErrorType::kInvalidArgument, "it has no tensor to view");
}

void AtenCall::Write(std::string_view name, const Expr& value) { Reference(name)->Write(value); }

Expr AtenCall::View(ViewRule rule, const Expr& value) {
  views_.push_back(std::move(rule));
  return value ? value : views_.back().view(Self());
}

Strings AtenCall::Unread() const {
  // The result's type says what these decide, or they only choose a device, a layout or a kernel.
  static const Strings harmless = shakedown::Split(
      "self dtype out_dtype out_int32 device layout pin_memory memory_format non_blocking "
      "generator cudnn_enable cudnn_enabled sparse sparse_grad",
      ' ');
  Strings unread;
  for (const auto& [name, argument] : node_.inputs) {
    if (argument.kind != FxArgument::Kind::kNone && !read_.contains(name) &&
        std::ranges::count(harmless, name) == 0)
      unread.push_back(name);
  }
  return unread;
}

AtenLowerings::AtenLowerings() {
  for (const auto add : {AddArithmetic, AddActivations, AddViews, AddRearrangements, AddFactories,
                         AddReductions, AddIndexing, AddMatmuls, AddNorms, AddConvolutions,
                         AddPooling, AddResampling, AddLosses, AddRecurrentLayers})
    add(*this);
}

void AtenLowerings::Add(std::string_view names, const AtenLowering& lowering) {
  for (const std::string& name : shakedown::Split(names, ' ')) {
    if (!all_.emplace(name, lowering).second)
      throw InternalError("two lowerings are named " + name);
  }
}

}  // namespace shakedown::aten
