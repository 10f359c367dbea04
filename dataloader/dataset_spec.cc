#include "dataloader/dataset_spec.h"

namespace shakedown {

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
    text += field.source == SourceKind::kTokens16   ? ", uint16 tokens from "
            : field.source == SourceKind::kTokens32 ? ", uint32 tokens from "
                                                    : ", from ";
    text += field.file;
  }
  if (field.shift != 0) text += fmt::format(", shifted by {}", field.shift);
  return text;
}

}  // namespace shakedown
