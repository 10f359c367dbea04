#include <algorithm>
#include <set>

#include "dataloader/npy.h"
#include "tuner/import/paddle/import.h"
#include "tuner/import/paddle/paddle_programs.h"
#include "tuner/import/paddle/weights.h"
#include "tuner/pack/options.h"
#include "tuner/pack/weight_folder.h"

namespace shakedown {
namespace {

void CheckWeightFolder(const fs::path& params, const ProgramDesc& main, TrialDraft& draft) {
  std::map<std::string, int64_t> variables;
  std::set<std::string> parameters;
  for (const BlockDesc& block : main.blocks) {
    for (const VarDesc& variable : block.vars) {
      if (!variable.persistable || !variable.dtype) continue;
      const bool is_dynamic = std::ranges::count(variable.dims, -1) > 0;
      variables[variable.name] = is_dynamic ? 0 : Elements(variable.dims);
      if (variable.is_parameter) parameters.insert(variable.name);
    }
  }
  Strings absent = VariablesNotIn(params, variables);
  std::erase_if(absent, [&](const std::string& name) { return !parameters.contains(name); });
  if (!absent.empty() && !draft.context.startup_program.empty())
    draft.notes.push_back(NoteOnAbsentParameters(params, absent, "the startup program"));
}

void CopyWeights(const PackOptions& options, const ProgramDesc& main, TrialDraft& draft) {
  TrialContext& context = draft.context;
  if (options.params.empty()) return;
  const SavedWeights weights(options.params, VariablesOf(main));
  if (IsPickleFile(options.params)) {
    context.weights = "weights.pdparams";
    draft.files[context.weights] = options.params;
    if (const fs::path state = OptimizerStateBeside(options.params); !state.empty())
      draft.files["weights.pdopt"] = state;
    Strings absent;
    for (const DeclaredVariable& variable : VariablesOf(main)) {
      if (variable.is_parameter && !weights.by_name().contains(variable.name))
        absent.push_back(variable.name);
    }
    if (!absent.empty() && !context.startup_program.empty())
      draft.notes.push_back(NoteOnAbsentParameters(options.params, absent, "the startup program"));
    return;
  }
  if (!fs::is_directory(options.params)) {
    context.weights = "weights.pdiparams";
    draft.files[context.weights] = options.params;
    return;
  }
  CheckWeightFolder(options.params, main, draft);
  context.weights = "weights";
  for (const auto& [name, record] : weights.by_name()) {
    draft.files["weights/" + name] = options.params / name;
  }
}

// The declared shape with its dynamic dimensions filled in.
Shape FeedShape(const VarDesc& feed, const PaddleSource& source, const PackOptions& options,
                int64_t usual_batch) {
  Shape shape = feed.dims;
  if (const auto given = source.shapes.find(feed.name); given != source.shapes.end()) {
    // A program saved for one batch size often runs at another, so the first dimension is free.
    bool fits = given->second.size() == shape.size();
    for (size_t i = 1; fits && i < shape.size(); ++i)
      fits = shape[i] < 0 || shape[i] == given->second[i];
    Require(fits || shape.empty(), "--shape: {} does not fit {}, which the program declares as {}",
            ToString(given->second), feed.name, ToString(shape));
    return given->second;
  }
  if (shape.empty()) return shape;

  if (shape.front() < 0 && source.batch_size) shape.front() = *source.batch_size;
  if (const auto file = options.feeds.find(feed.name); file != options.feeds.end()) {
    Shape saved = NpyFile(file->second).shape();
    // One dimension short: labels saved as [N] for [N,1], or one sample without its batch.
    if (saved.size() + 1 == shape.size())
      saved.insert(shape.back() == 1 ? saved.end() : saved.begin(), 1);
    for (size_t i = 0; i < std::min(shape.size(), saved.size()); ++i) {
      if (shape[i] < 0) shape[i] = saved[i];
    }
  }
  if (shape.front() < 0) shape.front() = usual_batch;
  Require(std::ranges::min(shape) >= 0,
          "input {} has the dynamic shape {}; give its sizes with --shape {}=... or its data with "
          "--feed",
          feed.name, ToString(feed.dims), feed.name);
  return shape;
}

// The batch of the first input whose dynamic batch the user's --shape or --feed settles, else 1.
int64_t ImpliedBatch(const std::vector<VarDesc>& feeds, const PaddleSource& source,
                     const PackOptions& options) {
  for (const VarDesc& feed : feeds) {
    const bool given = source.shapes.contains(feed.name) || options.feeds.contains(feed.name);
    if (given && !feed.dims.empty() && feed.dims.front() < 0)
      return FeedShape(feed, source, options, 1).front();
  }
  return 1;
}

ProgramDesc ReadProgram(const fs::path& path, std::string& bytes) {
  bytes = ReadFile(path);
  return Within(path.string(), [&] { return ParseProgramDesc(bytes); });
}

}  // namespace

TrialDraft DraftFromPaddle(const PaddleSource& source, const PackOptions& options,
                           const OpRegistry& registry) {
  TrialDraft draft;
  TrialContext& context = draft.context;
  const ProgramDesc main = ReadProgram(source.main, context.main_program);
  if (!source.startup.empty()) ReadProgram(source.startup, context.startup_program);
  context.loss_variable = source.loss.empty() ? FindLoss(main) : source.loss;
  context.model = source.main.string();
  context.strategy = ToString(Strategy());

  std::vector<FieldSpec>& fields = context.dataset.fields;
  const std::vector<VarDesc> feeds = FindFeeds(main, registry);
  const int64_t usual_batch = ImpliedBatch(feeds, source, options);
  for (const VarDesc& feed : feeds) {
    fields.push_back(
        {.name = feed.name,
         .type = {DTypeOfCode(feed.dtype.value()), FeedShape(feed, source, options, usual_batch)},
         .stream = std::ssize(fields)});
  }
  for (const auto& [name, shape] : source.shapes) RequireFeed(name, fields, "--shape");
  const auto batched =
      std::ranges::find_if(fields, [](const FieldSpec& field) { return field.type.rank() > 0; });
  context.dataset.batch_size =
      source.batch_size.value_or(batched == fields.end() ? 1 : batched->global_rows());
  if (batched != fields.end()) {
    Require(std::ranges::count(fields, context.dataset.batch_size, &FieldSpec::global_rows) > 0,
            "--batch_size is {}, but input {} has the shape {}; --shape changes that",
            context.dataset.batch_size, batched->name, ToString(batched->type.shape));
  }
  context.groups[0] = {0};
  ApplyOptions(options, draft);
  CopyWeights(options, main, draft);
  return draft;
}

}  // namespace shakedown
