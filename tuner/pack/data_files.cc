#include "tuner/pack/data_files.h"

#include <algorithm>

#include "dataloader/dataset.h"
#include "dataloader/npy.h"
#include "dataloader/source.h"
#include "dataloader/token_format.h"
#include "tuner/pack/options.h"

namespace shakedown {
namespace {

// Each row of a .npy is then one sample, with its own label.
bool HoldsSamples(const fs::path& path, const std::vector<FieldSpec>& fields) {
  if (IsFloat(fields.front().type.dtype)) return true;
  const bool predicts_next_token =
      std::ranges::any_of(fields, [](const FieldSpec& field) { return field.shift != 0; });
  return !predicts_next_token && Mapping::OfFile(path).text().starts_with("\x93NUMPY") &&
         NpyFile(path).shape().size() > 1;
}

// Such as "data/tokens.bin", and then "data/tokens.1.bin".
std::string Numbered(const fs::path& name, size_t index) {
  if (index == 0) return name;
  return fs::path(name).replace_extension(fmt::format("{}{}", index, name.extension().string()));
}

}  // namespace

void UseDataFiles(const ModelSource& source, TrialDraft& draft) {
  std::vector<FieldSpec>& fields = draft.context.dataset.fields;
  const FieldSpec input = fields.front();
  const bool holds_samples = HoldsSamples(source.data.front(), fields);
  Require(!holds_samples || !source.token_type,
          "--token_type is for token files, and {} takes its samples from a .npy file", input.name);
  std::vector<DataFile> files;
  for (const fs::path& path : source.data) {
    DataFile file{SourceKind::kNpy, NpyFileName(input, 0)};
    if (!holds_samples) {
      const TokenFormat format =
          IdentifyTokenFile(path, static_cast<int64_t>(input.high), source.token_type);
      if (!format.note.empty()) draft.notes.push_back(format.note);
      file = {format.kind,
              format.kind == SourceKind::kNpyTokens ? "data/tokens.npy" : "data/tokens.bin"};
    }
    file.name = Numbered(file.name, files.size());
    draft.files[file.name] = path;
    files.push_back(file);
  }
  for (FieldSpec& field : fields) {
    if (holds_samples ? field.name != input.name : field.stream != input.stream) continue;
    if (holds_samples) field = {.name = field.name, .type = field.type};
    field.source = files.front().source;
    field.file = files.front().name;
    field.more_files.assign(files.begin() + 1, files.end());
  }
}

void AlignDataFiles(TrialDraft& draft) {
  DatasetSpec& dataset = draft.context.dataset;
  const auto locate = [&](const std::string& file) { return draft.files.at(file); };
  const auto batches_of = [&](const FieldSpec& field) {
    std::vector<fs::path> paths;
    for (const DataFile& file : field.Files()) paths.push_back(locate(file.name));
    return Within("input " + field.name, [&] {
      return OpenSource(field, paths, 0).rows.value_or(0) / field.global_rows();
    });
  };
  int64_t npy_batches = 0;
  bool reads_next_tokens = false;
  for (const FieldSpec& field : dataset.fields) {
    if (field.source == SourceKind::kNpy) npy_batches = std::max(npy_batches, batches_of(field));
    reads_next_tokens |= field.shift != 0 && !field.Files().empty();
  }
  DatasetSpec files{.batch_size = dataset.batch_size};
  for (FieldSpec& field : dataset.fields) {
    if (field.Files().empty()) continue;
    if (field.source != SourceKind::kNpy && !reads_next_tokens && batches_of(field) < npy_batches)
      field.uses_last_token = true;
    files.fields.push_back(field);
  }
  const Dataset in_step(files, 0, locate);
}

}  // namespace shakedown
