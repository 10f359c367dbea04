#include "tuner/pack/options.h"

#include <algorithm>
#include <cctype>

#include "graph/strings.h"

namespace shakedown {
namespace {

// A file name for a feed's data that is safe whatever the feed is called.
std::string DataFileName(const FieldSpec& field, size_t index, std::string_view extension) {
  std::string name = field.name.substr(0, 64);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("data/{}_{}{}", index, name, extension);
}

}  // namespace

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
  if (options.synthetic_samples > 0) context.dataset.synthetic_samples = options.synthetic_samples;

  std::vector<FieldSpec>& fields = context.dataset.fields;
  for (const auto& [name, file] : options.feeds) RequireFeed(name, fields, "--feed");
  for (size_t i = 0; i < fields.size(); ++i) {
    const auto file = options.feeds.find(fields[i].name);
    if (file == options.feeds.end()) continue;
    fields[i] = {.name = fields[i].name,
                 .type = fields[i].type,
                 .parts = fields[i].parts,
                 .source = SourceKind::kNpy,
                 .file = DataFileName(fields[i], i, ".npy")};
    draft.files[fields[i].file] = file->second;
  }
}

}  // namespace shakedown
