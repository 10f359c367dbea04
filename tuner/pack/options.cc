#include "tuner/pack/options.h"

#include <algorithm>
#include <cctype>

#include "base/strings.h"

namespace shakedown {
namespace {

void LimitSyntheticData(int64_t samples, TrialDraft& draft) {
  Strings synthetic;
  Strings from_files;
  for (const FieldSpec& field : draft.context.dataset.fields)
    (field.source == SourceKind::kSynthetic ? synthetic : from_files).push_back(field.name);
  Require(!synthetic.empty() || from_files.empty(),
          "--samples limits synthetic data, and every input comes from a file; to use less of the "
          "files, run fewer steps");
  if (!from_files.empty()) {
    draft.notes.push_back(fmt::format("--samples limits only the synthetic {}, and not {}",
                                      Join(synthetic), Join(from_files)));
  }
  draft.context.dataset.synthetic_samples = samples;
}

}  // namespace

std::string NpyFileName(const FieldSpec& field, size_t index) {
  std::string name = field.name.substr(0, 64);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("data/{}_{}.npy", index, name);
}

void RequireFeed(const std::string& name, const std::vector<FieldSpec>& fields, const char* flag) {
  Strings names;
  for (const FieldSpec& field : fields) names.push_back(field.name);
  if (std::ranges::count(names, name) > 0) return;
  Fail(ErrorType::kNotFound, "{}: the program reads no input {}; it reads {}", flag, name,
       names.empty() ? "none" : Join(names));
}

void ApplyOptions(const PackOptions& options, TrialDraft& draft) {
  TrialContext& context = draft.context;
  context.seed = options.seed.value_or(context.seed);
  context.device = options.device == "cuda" ? "cuda" : "";
  context.packed_with = options.packed_with;

  std::vector<FieldSpec>& fields = context.dataset.fields;
  for (const auto& [name, file] : options.feeds) RequireFeed(name, fields, "--feed");
  for (size_t i = 0; i < fields.size(); ++i) {
    const auto file = options.feeds.find(fields[i].name);
    if (file == options.feeds.end()) continue;
    fields[i] = {.name = fields[i].name,
                 .type = fields[i].type,
                 .parts = fields[i].parts,
                 .source = SourceKind::kNpy,
                 .file = NpyFileName(fields[i], i)};
    draft.files[fields[i].file] = file->second;
  }
  if (options.synthetic_samples > 0) LimitSyntheticData(options.synthetic_samples, draft);
}

}  // namespace shakedown
