#include "tuner/import/torch/import_archive.h"

#include <algorithm>

#include "graph/half_float.h"
#include "graph/passes/simplify.h"
#include "ops/constant/constant.h"
#include "ops/fusion/canonicalize.h"
#include "tuner/import/torch/attention_masks.h"
#include "tuner/import/torch/expert_order.h"
#include "tuner/import/torch/graph_lowering.h"

namespace shakedown {
namespace {

using InputKind = ArchiveInput::Kind;

template <typename From, typename To>
HostTensor ConvertElements(const HostTensor& from, DType dtype) {
  HostTensor to({dtype, from.type.shape});
  std::ranges::transform(from.As<From>(), to.As<To>().begin(),
                         [](From number) { return static_cast<To>(number); });
  return to;
}

HostTensor InComputedType(HostTensor tensor) {
  switch (tensor.type.dtype) {
    case DType::kFloat64:
      return ConvertElements<double, float>(tensor, DType::kFloat32);
    case DType::kUint8:
      return ConvertElements<uint8_t, int32_t>(tensor, DType::kInt32);
    case DType::kInt8:
      return ConvertElements<int8_t, int32_t>(tensor, DType::kInt32);
    case DType::kInt16:
      return ConvertElements<int16_t, int32_t>(tensor, DType::kInt32);
    default:
      return Upcast(std::move(tensor));
  }
}

// Equal for the names of one tensor. On the meta device all tensors name one empty entry, and a
// tied weight shows only in that the graph reads just one of its names.
std::string IdentityOf(const ArchiveInput& input) {
  if (input.kind == InputKind::kUser || input.meta.on_meta_device) return input.placeholder;
  return fmt::format("{} {} {} {}", input.entry, input.meta.storage_offset,
                     ToString(input.meta.shape()), ToString(input.meta.strides));
}

class ArchiveImporter {
 public:
  // `written` names the buffers that are known to change.
  ArchiveImporter(std::shared_ptr<const TorchArchive> archive, const OpRegistry& registry,
                  std::set<std::string>& written)
      : archive_(std::move(archive)),
        written_(written),
        startup_(registry),
        main_(registry),
        exprs_(main_),
        frame_{archive_->graph()} {}

  // Empty if it has found more buffers that change, and must start again.
  std::optional<ImportedArchive> Run(const std::map<std::string, Shape>& shapes,
                                     const Strings& wanted,
                                     const aten::AtenLowerings& lowerings) && {
    for (const ArchiveInput& input : archive_->inputs()) {
      if (input.meta.requires_grad) firsts_.try_emplace(IdentityOf(input), &input);
      if (input.kind == InputKind::kParameter && IsHalfPrecision(input.meta.dtype()))
        frame_.rounds_casts = false;
    }
    for (const ArchiveInput& input : archive_->inputs()) Declare(input, shapes);
    aten::LowerGraph(frame_, wanted, lowerings, exprs_);
    main_.SetScope(nullptr);
    for (const auto& [name, result] : archive_->mutations()) {
      const auto input = std::ranges::find(archive_->inputs(), name, &ArchiveInput::name);
      Require(input != archive_->inputs().end(), "it changes {}, which is not among its inputs",
              name);
      frame_.TensorNamed(input->placeholder)->Write(frame_.TensorNamed(result)->Read());
    }
    if (!StoreBuffers()) return std::nullopt;
    result_.returns_loss = archive_->ReturnsLoss();
    const Expr output = frame_.TensorNamed(archive_->result())->Read();
    main_.Output(
        main_.Name(Apply("assign", result_.returns_loss ? output : Mean(output)).id(), "loss"));
    result_.name = archive_->class_name();
    result_.forward = EliminateDeadCode(std::move(main_).Finish());
    result_.startup = std::move(startup_).Finish();
    for (auto& [name, entry] : result_.state_dict) {
      if (!variables_.contains(entry.variable)) entry.variable.clear();
    }
    return std::move(result_);
  }

 private:
  void Declare(const ArchiveInput& input, const std::map<std::string, Shape>& shapes) {
    const ArchiveInput* const first = firsts_.try_emplace(IdentityOf(input), &input).first->second;
    if (input.kind == InputKind::kUser) {
      frame_.tensors[input.placeholder] =
          std::make_shared<aten::AliasedTensor>(Feed(input, shapes.at(input.name)));
      return;
    }
    aten::TensorRef& shared = frame_.tensors[first->placeholder];
    if (!shared)
      shared = std::make_shared<aten::AliasedTensor>([this, first] { return Load(*first); });
    // A buffer may share the storage of a parameter, and still passes no gradient to it.
    frame_.tensors[input.placeholder] =
        first->meta.requires_grad == input.meta.requires_grad
            ? shared
            : std::make_shared<aten::AliasedTensor>(shared, aten::ViewRule::Detached(),
                                                    Detach(shared->Read()));
    if (input.in_state_dict)
      result_.state_dict[input.name] = {first->name, input.meta.dtype(), Pending(input)};
  }

  Expr Feed(const ArchiveInput& input, const Shape& shape) {
    const DType stored = input.meta.dtype();
    FieldSpec field{.name = input.name,
                    .type = {stored == DType::kUint8 ? stored : ComputedType(stored), shape},
                    .stream = std::ssize(result_.fields)};
    // A synthetic mask hides nothing.
    if (input.name.ends_with("attention_mask"))
      std::tie(field.low, field.high) = std::pair(1, IsFloat(stored) ? 1 : 2);
    if (!shape.empty() && !std::exchange(has_batch_, true)) result_.batch_size = shape[0];
    const Expr fed(exprs_, main_.Feed(field.name, field.type));
    main_.StopGradient(fed.id());
    result_.fields.push_back(std::move(field));
    return Cast(fed, ComputedType(stored));
  }

  PendingTensor Pending(const ArchiveInput& input) const {
    PendingTensor tensor{.shape = input.meta.shape(), .dtype = ComputedType(input.meta.dtype())};
    if (!input.meta.on_meta_device)
      tensor.make = [archive = archive_, &input] { return InComputedType(archive->Read(input)); };
    return tensor;
  }

  // A small table that never changes, such as positions or a mask, is part of the program.
  bool IsConstant(const ArchiveInput& input) const {
    constexpr int64_t kLargestConstant = 1 << 22;
    return input.kind != InputKind::kParameter && !input.meta.on_meta_device &&
           !written_.contains(input.name) &&
           !(input.in_state_dict && IsFloat(input.meta.dtype())) &&
           Elements(input.meta.shape()) <= kLargestConstant;
  }

  Expr Load(const ArchiveInput& input) {
    const PendingTensor tensor = Pending(input);
    const TensorType type{tensor.dtype, tensor.shape};
    if (type.elements() == 0) return {exprs_, type};
    if (IsConstant(input)) return {exprs_, EmitConstant(main_, tensor.make())};
    const bool is_parameter = input.kind == InputKind::kParameter && IsFloat(type.dtype);
    const Expr variable(exprs_, main_.Load(input.name, type, is_parameter));
    if (!is_parameter || !input.meta.requires_grad) main_.StopGradient(variable.id());
    variables_.insert(input.name);
    if (tensor.make) result_.weights[input.name] = tensor;
    if (is_parameter) result_.learned.insert(input.name);

    Attributes attributes = {{"shape", type.shape}, {"dtype", Code(type.dtype)}};
    const bool draws = is_parameter && type.rank() > 1;
    const bool is_offset = (is_parameter && input.name.ends_with("bias")) ||
                           input.name.ends_with("mean") || IsIndex(type.dtype);
    attributes[draws ? "std" : "value"] = draws ? 0.02F : is_offset ? 0.0F : 1.0F;
    startup_.Store(input.name,
                   startup_.Emit(draws ? "gaussian_random" : "fill_constant", {}, attributes),
                   is_parameter);
    return variable;
  }

  bool StoreBuffers() {
    const size_t known = written_.size();
    for (const auto& [identity, input] : firsts_) {
      const aten::TensorRef& tensor = frame_.TensorNamed(input->placeholder);
      if (input->kind == InputKind::kUser || !tensor->was_written()) continue;
      if (input->kind == InputKind::kParameter)
        Fail(ErrorType::kUnimplemented,
             "its forward pass writes to the parameter {}, which is not supported", input->name);
      if (!variables_.contains(input->name)) {
        written_.insert(input->name);
        continue;
      }
      const Expr value = Apply("assign", tensor->Read());
      main_.StopGradient(value.id());
      main_.Store(input->name, value.id());
      result_.learned.insert(input->name);
    }
    return written_.size() == known;
  }

  std::shared_ptr<const TorchArchive> archive_;
  std::set<std::string>& written_;
  Builder startup_;
  Builder main_;
  ExprBuilder exprs_;
  aten::FxFrame frame_;
  // By identity, the first of a tensor's names.
  std::map<std::string, const ArchiveInput*> firsts_;
  std::set<std::string> variables_;
  bool has_batch_ = false;
  ImportedArchive result_;
};

}  // namespace

ImportedArchive ImportArchive(const fs::path& path, const ArchiveSizes& sizes,
                              const OpRegistry& registry) {
  const auto archive = std::make_shared<const TorchArchive>(path);
  return Within(path.string(), [&] {
    const aten::AtenLowerings lowerings;
    Strings wanted = {archive->result()};
    for (const auto& mutation : archive->mutations()) wanted.push_back(mutation.second);
    aten::RequireSupportedOps(archive->graph(), wanted, lowerings);
    const std::map<std::string, Shape> shapes = InputShapes(*archive, sizes);
    std::set<std::string> written;
    std::optional<ImportedArchive> imported;
    while (!imported)
      imported = ArchiveImporter(archive, registry, written).Run(shapes, wanted, lowerings);
    aten::KeepExpertRowsInTokenOrder(imported->forward, registry);
    Canonicalize(imported->forward, registry);
    aten::FindAttentionMasks(imported->forward, registry);
    return *std::move(imported);
  });
}

Strings SupportedAtenOps() {
  Strings names;
  const aten::AtenLowerings lowerings;
  for (const auto& entry : lowerings.all()) names.push_back(entry.first);
  return names;
}

}  // namespace shakedown
