#include <algorithm>
#include <cctype>

#include "dataloader/npy.h"
#include "graph/export.h"
#include "graph/import.h"
#include "graph/strings.h"
#include "tuner/pack/pack.h"
#include "tuner/pack/published_weights.h"
#include "tuner/strategy/partitioner.h"
#include "tuner/trial/weights.h"

namespace shakedown {
namespace {

constexpr int64_t kWorldRing = 0;

// A file name for a feed's data that is safe whatever the feed is called.
std::string DataFileName(const FieldSpec& field, size_t index, std::string_view extension) {
  std::string name = field.name.substr(0, 64);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("data/{}_{}{}", index, name, extension);
}

template <typename Given>
void RequireFeeds(const Given& given, const std::vector<FieldSpec>& fields, const char* flag) {
  Strings names;
  for (const FieldSpec& field : fields) names.push_back(field.name);
  for (const auto& [name, value] : given) {
    if (std::ranges::count(names, name) > 0) continue;
    Fail(ErrorType::kNotFound, "{}: the program reads no input {}; it reads {}", flag, name,
         names.empty() ? "none" : Join(names));
  }
}

void ApplyOptions(const PackOptions& options, const ProgramDesc& main, TrialDraft& draft) {
  TrialContext& context = draft.context;
  context.seed = options.seed;
  context.device = options.device == "cuda" ? "cuda" : "";
  context.packed_with = options.packed_with;
  context.dataset.synthetic_samples = options.synthetic_samples;
  for (int rank = 0; rank < context.world_size; ++rank) context.groups[kWorldRing].push_back(rank);

  std::vector<FieldSpec>& fields = context.dataset.fields;
  RequireFeeds(options.feeds, fields, "--feed");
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

  if (options.params.empty()) return;
  const SavedWeights weights(options.params, main);
  if (!fs::is_directory(options.params)) {
    context.weights = "weights.pdiparams";
    draft.files[context.weights] = options.params;
    return;
  }
  context.weights = "weights";
  for (const auto& [name, record] : weights.by_name()) {
    draft.files["weights/" + name] = options.params / name;
  }
}

// A token file has no header. Read as 16 bits, 32-bit tokens of a small vocabulary would have a
// zero in every second place, which real text never has.
SourceKind TokenType(const fs::path& path, double vocabulary) {
  const Mapping file = Mapping::OfFile(path);
  const std::span halves(reinterpret_cast<const uint16_t*>(file.data()),
                         std::min<size_t>(file.text().size() / 2, 1 << 16));
  const auto zero_but_every = [&](size_t period) {
    bool zero = file.text().size() % (2 * period) == 0;
    for (size_t i = 0; i < halves.size(); ++i) zero = zero && (i % period == 0 || halves[i] == 0);
    return zero;
  };
  Require(halves.empty() || !zero_but_every(4),
          "{} looks like 64-bit tokens, or like zeros; save them with "
          "array.astype('uint16').tofile(path), or say "
          "what they are with --token_type",
          path.string());
  return zero_but_every(2) || vocabulary > 1 << 16 ? SourceKind::kTokens32 : SourceKind::kTokens16;
}

void UseTokens(const ModelSource& source, TrialDraft& draft) {
  const FieldSpec first = draft.context.dataset.fields.front();
  const SourceKind kind =
      source.token_type ? *source.token_type : TokenType(source.data, first.high);
  for (FieldSpec& field : draft.context.dataset.fields) {
    if (field.stream != first.stream) continue;
    field.source = kind;
    field.file = "data/tokens.bin";
    draft.files[field.file] = source.data;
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

TrialDraft DraftFromModel(const ModelSource& source, const PackOptions& options,
                          const OpRegistry& registry) {
  const int64_t replicas = source.strategy.dp;
  Require(source.spec.batch_size % replicas == 0, "batch size {} is not divisible by dp {}",
          source.spec.batch_size, replicas);
  TrainingModel model = BuildModel(source.spec, source.recipe, registry);
  Placements seeds;
  for (FieldSpec& field : model.fields) {
    field.parts = static_cast<int>(replicas);
    seeds[field.name] = {Placement::Kind::kSplit, 0};
  }
  const PartitionedProgram divided = Partition(model.main, registry, {kWorldRing, replicas}, seeds);
  const ProgramDesc main = Export(divided.program);

  TrialDraft draft{{.main_program = Serialize(main),
                    .startup_program = Serialize(Export(model.startup)),
                    .world_size = source.strategy.ranks(),
                    .loss_variable = kLossVariable,
                    .dataset = {model.fields, source.spec.batch_size},
                    .placements = divided.placements,
                    .model = model.description,
                    .strategy = ToString(source.strategy)}};
  PackOptions with_data = options;
  if (!source.data.empty()) {
    const FieldSpec& input = model.fields.front();
    Require(!options.feeds.contains(input.name), "--data and --feed both give {}", input.name);
    if (IsFloat(input.type.dtype)) {
      with_data.feeds[input.name] = source.data;
    } else {
      UseTokens(source, draft);
    }
  }
  if (options.params.empty()) AddPublishedWeights(source.spec, model.main, draft);
  ApplyOptions(with_data, main, draft);
  return draft;
}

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
  RequireFeeds(source.shapes, fields, "--shape");
  const auto batched =
      std::ranges::find_if(fields, [](const FieldSpec& field) { return field.type.rank() > 0; });
  context.dataset.batch_size =
      source.batch_size.value_or(batched == fields.end() ? 1 : batched->global_rows());
  if (batched != fields.end()) {
    Require(std::ranges::count(fields, context.dataset.batch_size, &FieldSpec::global_rows) > 0,
            "--batch_size is {}, but input {} has the shape {}; --shape changes that",
            context.dataset.batch_size, batched->name, ToString(batched->type.shape));
  }
  ApplyOptions(options, main, draft);
  return draft;
}

}  // namespace shakedown
