#include "tuner/pack/archive_model.h"

#include <algorithm>

#include "graph/passes/use_def.h"
#include "ops/shape/slice.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

// Whether the program drops the first of these labels, as transformers' causal models do.
bool ShiftsLabels(const Program& forward, const UseDef& chains, ValueId labels, int depth = 0) {
  return depth < 4 && std::ranges::any_of(chains.Users(labels), [&](const Op* user) {
           const OpView op(forward, *user);
           if (!op.Is(Trait::kDataMovement)) return false;
           if (op.attributes().contains("starts") && op.Rank("Input") == 2)
             return SliceBox::Of(op).starts == Ints{0, 1};
           return ShiftsLabels(forward, chains, user->outputs[0][0], depth + 1);
         });
}

// Token files can give the inputs of a causal language model, whose labels are its input.
void ShareTokenStream(Model& model) {
  const Program& forward = model.forward;
  const UseDef chains(forward);
  const auto feed_named = [&](const char* name) {
    const auto found = std::ranges::find(model.fields, name, &FieldSpec::name);
    return found == model.fields.end() ? kNoValue : forward.feeds[found - model.fields.begin()];
  };
  const ValueId ids = feed_named("input_ids");
  const ValueId labels = feed_named("labels");
  Require(
      ids != kNoValue && labels != kNoValue && forward.type(ids) == forward.type(labels) &&
          ShiftsLabels(forward, chains, labels),
      "--data needs an archive with the inputs input_ids and labels, which shifts its labels as "
      "transformers' causal models do; give each input with --feed NAME=FILE.npy");
  std::ranges::stable_sort(model.fields, {},
                           [](const FieldSpec& field) { return field.name != "input_ids"; });
  FieldSpec& tokens = model.fields.front();
  for (const Op& op : forward.ops) {
    if (op.Is(Trait::kEmbedding))
      tokens.high = std::max(tokens.high, static_cast<double>(OpView(forward, op).Dims("W")[0]));
  }
  std::ranges::find(model.fields, "labels", &FieldSpec::name)->stream = tokens.stream;
}

}  // namespace

Model ModelOfArchive(const ModelSource& source, const PackOptions& options,
                     const OpRegistry& registry, ImportedArchive& archive) {
  const ModelSpec& spec = source.spec;
  Require(!spec.layers && !spec.dimension && !spec.heads && !spec.vocab_size && !spec.dropout,
          "an archive's sizes and dropout are fixed when it is exported; only the dynamic "
          "dimensions of its inputs can change, with --batch_size, --seq_len or --shape");
  ArchiveSizes sizes{.seq_len = spec.seq_len, .shapes = spec.shapes};
  if (source.replaces_batch_size) sizes.batch_size = spec.batch_size;
  archive = ImportArchive(spec.name, sizes, registry);
  Require(
      archive.returns_loss || source.evaluates,
      "the first output of {} is not one number; export a module that returns its loss first, as "
      "transformers' models do when they are given labels",
      spec.name);
  Model model{.startup = std::move(archive.startup),
              .forward = std::move(archive.forward),
              .batch_size = archive.batch_size,
              .fields = archive.fields,
              .synthetic_weights = archive.weights.empty() || spec.random_weights};
  Strings inputs;
  for (const FieldSpec& field : model.fields)
    inputs.push_back(field.name + " " + ToString(field.type.shape));
  model.description = fmt::format("{} from PyTorch: {}", archive.name, Join(inputs));
  if (!source.data.empty() && !options.feeds.contains("labels")) ShareTokenStream(model);
  return model;
}

void AddArchiveWeights(const ModelSpec& spec, const ImportedArchive& archive, TrialDraft& draft) {
  if (archive.weights.empty())
    draft.notes.emplace_back(
        "the archive was exported on the meta device, so its weights are synthetic");
  for (const auto& [name, tensor] : archive.weights) {
    if (spec.random_weights && archive.learned.contains(name)) continue;
    draft.context.weights = "weights";
    draft.made_files["weights/" + name] = [make = tensor.make] { return SerializeWeight(make()); };
  }
}

Strings StatefulModules(const ImportedArchive& archive, const Program& forward,
                        const std::vector<Adapter>& adapters) {
  std::set<std::string> modules;
  for (const State& state : forward.state) {
    if (state.out == kNoValue || !archive.state_dict.contains(state.name)) continue;
    const std::string prefix = state.name.substr(0, state.name.rfind('.') + 1);
    Require(
        std::ranges::none_of(
            adapters,
            [&](const Adapter& adapter) { return adapter.place.module.starts_with(prefix); }),
        "the buffer {} changes in training, and peft cannot save it in a module that has adapters; "
        "export that module in evaluation mode, or use --freeze in place of --lora_rank",
        state.name);
    modules.insert(prefix.substr(0, prefix.size() - 1));
  }
  return {modules.begin(), modules.end()};
}

PendingTensors AsStateDict(const ImportedArchive& archive, const PendingTensors& variables) {
  PendingTensors tensors;
  for (const auto& [name, entry] : archive.state_dict) {
    if (variables.contains(entry.variable)) {
      tensors[name] = variables.at(entry.variable);
    } else if (entry.tensor.make) {
      tensors[name] = entry.tensor;
    }
  }
  return tensors;
}

}  // namespace shakedown
