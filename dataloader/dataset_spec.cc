#include "dataloader/dataset_spec.h"

namespace shakedown {
namespace {

const char* ContentsOf(SourceKind source) {
  switch (source) {
    case SourceKind::kTokens8:
      return "uint8 tokens ";
    case SourceKind::kTokens16:
      return "uint16 tokens ";
    case SourceKind::kTokens32:
      return "uint32 tokens ";
    case SourceKind::kTokens64:
      return "int64 tokens ";
    case SourceKind::kLlmCTokens:
      return "llm.c tokens ";
    case SourceKind::kNpyTokens:
      return "tokens ";
    default:
      return "";
  }
}

}  // namespace

std::vector<DataFile> FieldSpec::Files() const {
  if (source == SourceKind::kSynthetic) return {};
  std::vector<DataFile> files = {{source, file}};
  files.insert(files.end(), more_files.begin(), more_files.end());
  return files;
}

TensorType FieldSpec::LocalType() const {
  Require(type.elements() > 0, "input {} is empty: {}", name, ToString(type));
  Require(part >= 0 && part < parts, "input {} has no part {} of {}", name, part, parts);
  Require(global_rows() % parts == 0, "input {}: batch size {} is not divisible by {} replicas",
          name, global_rows(), parts);
  TensorType local = type;
  if (parts > 1) local.shape.front() /= parts;
  return local;
}

std::string Describe(const FieldSpec& field) {
  std::string text = fmt::format("{}: {}", field.name, ToString(field.type));
  if (field.parts > 1) text += fmt::format(", part {} of {}", field.part, field.parts);
  if (field.source == SourceKind::kSynthetic) {
    text += ", synthetic";
    if (field.high > field.low) text += fmt::format(" in [{}, {})", field.low, field.high);
  } else {
    text += fmt::format(", {}from {}", ContentsOf(field.source), field.file);
    if (!field.more_files.empty()) text += fmt::format(" and {} more", field.more_files.size());
  }
  if (field.shift != 0) text += fmt::format(", shifted by {}", field.shift);
  return text;
}

}  // namespace shakedown
