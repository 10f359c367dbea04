#include "tuner/check/paddle_model.h"

#include <algorithm>
#include <fstream>

#include "base/strings.h"
#include "ops/registries.h"
#include "tuner/import/paddle/import.h"
#include "tuner/pack/pack.h"

namespace shakedown {
namespace {

constexpr std::string_view kMainProgram = "main_program";

// A link that leads nowhere counts, so that it is reported and not replaced by synthetic values.
bool IsPresent(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

fs::path WithExtension(fs::path file, const char* extension) {
  return file.replace_extension(extension);
}

fs::path StartupOf(const fs::path& program) {
  std::string name = program.filename();
  const size_t at = name.rfind(kMainProgram);
  if (at == std::string::npos) return {};
  const fs::path startup =
      FolderOf(program) / name.replace(at, kMainProgram.size(), "startup_program");
  return IsPresent(startup) ? startup : fs::path();
}

// A combined file, or the folder if that has a file for any variable, or nothing.
fs::path WeightsOf(const CheckTarget& target, const ProgramDesc& program) {
  fs::path folder = FolderOf(target.path);
  std::vector<fs::path> combined = {WithExtension(target.path, ".pdiparams"),
                                    WithExtension(target.path, ".pdparams")};
  if (target.alone || !target.path.has_extension())
    combined.insert(combined.end(), {folder / "__params__", folder / "params"});
  for (const fs::path& file : combined) {
    if (IsPresent(file)) return file;
  }
  for (const VarDesc& var : program.blocks.front().vars) {
    if (var.persistable && var.dtype && IsPresent(PathInside(folder, var.name))) return folder;
  }
  if (!target.alone) return {};
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".pdiparams" ||
        entry.path().filename().string().starts_with('.'))
      continue;
    Fail(ErrorType::kNotFound, "there is no {}; if {} holds the weights, give it that name",
         combined.front().string(), entry.path().string());
  }
  return {};
}

void ChooseInputs(const CheckTarget& target, const std::vector<VarDesc>& feeds,
                  const InputSizes& sizes, PaddleSource& source, PackOptions& options) {
  fs::path folder = FolderOf(target.path);
  for (const VarDesc& feed : feeds) {
    fs::path file = folder / (feed.name + ".npy");
    const bool named = feed.name.find('/') == std::string::npos && IsPresent(file);
    if (!named) file = folder / "input.npy";
    if (named || (target.alone && feeds.size() == 1 && IsPresent(file))) {
      options.feeds[feed.name] = file;
      continue;
    }
    const auto dynamic = std::ranges::count(feed.dims, -1);
    if (dynamic == 0) continue;
    if (const auto shape = sizes.shapes.find(feed.name); shape != sizes.shapes.end()) {
      source.shapes.insert(*shape);
      continue;
    }
    Require(dynamic == 1 && feed.dims.front() == -1,
            "input {0} has the dynamic shape {1}; save its data as {0}.npy beside the program, or "
            "give its sizes with --shape {0}=...",
            feed.name, ToString(feed.dims));
    source.batch_size = sizes.batch_size;
  }
  // A batch that data or a shape settles holds for the other inputs too.
  if (!options.feeds.empty() || !source.shapes.empty()) source.batch_size.reset();
}

}  // namespace

bool IsPaddleProgram(const fs::path& file) {
  const std::string name = file.filename();
  if (file.extension() == ".pdmodel" || name == "__model__") return true;
  if (name == "model") return IsPresent(FolderOf(file) / "params");
  if (file.stem().string().ends_with(kMainProgram) &&
      (!file.has_extension() || file.extension() == ".desc"))
    return true;
  std::error_code unreadable;
  if (file.extension() != ".json" || !fs::is_regular_file(file, unreadable)) return false;
  std::string start(256, ' ');
  std::ifstream(file).read(start.data(), std::ssize(start));
  // A startup program belongs to the main program beside it.
  return start.find("\"base_code\"") != std::string::npos &&
         name.find("startup_program") == std::string::npos;
}

PackedModel PackPaddleModel(const CheckTarget& target, const InputSizes& sizes,
                            const fs::path& folder) {
  const OpRegistry ops = AllOps();
  const ProgramDesc program = ParseProgramDesc(Mapping::OfFile(target.path).text());
  // First, since no data or shape would fix it.
  if (const Strings unsupported = UnsupportedOps(program, ops); !unsupported.empty())
    Fail(ErrorType::kUnimplemented, "unsupported ops: {}", Join(unsupported));

  PaddleSource source{.main = target.path, .startup = StartupOf(target.path)};
  PackOptions options{.params = WeightsOf(target, program)};
  ChooseInputs(target, FindFeeds(program, ops), sizes, source, options);
  TrialDraft draft = DraftFromPaddle(source, options, ops);
  draft.refers_to_files = true;
  if (const std::optional<std::string> obstacle = SaveTrial(draft, folder, false, ops))
    throw Error(ErrorType::kUnimplemented, *obstacle);

  PackedModel packed;
  for (const auto& [name, shape] : source.shapes) packed.used_flags.push_back("--shape " + name);
  if (source.batch_size) packed.used_flags.emplace_back("--batch_size");
  const fs::path expected = FolderOf(target.path) / "expected.npy";
  if (IsPresent(expected)) packed.expected = expected;
  Require(target.alone || packed.expected.empty(),
          "{} could belong to any of its folder's programs; give each a folder of its own",
          expected.string());
  return packed;
}

}  // namespace shakedown
