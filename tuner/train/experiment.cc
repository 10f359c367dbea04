#include "tuner/train/experiment.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include "base/strings.h"
#include "tuner/import/hugging_face/config.h"

namespace shakedown {
namespace {

constexpr const char* kLog = "train.log";
constexpr const char* kSettings = ExperimentSettings::kFileName;
constexpr const char* kSummary = "summary.json";
// Holds a StagingFolder for each launch. All of it is ours, if the manifest lists its mark.
constexpr const char* kStaging = ".train-staging";
constexpr const char* kStagingMark = ".train-staging/README";
constexpr std::string_view kLaunchPrefix = "launch-";
// Release 0.1 drafted its checkpoints in ScratchFolders of this name.
constexpr std::string_view kOldDraftPrefix = ".checkpoint-";

// What transformers' save_pretrained writes for a tokenizer, and for generation.
constexpr std::array kCompanionFiles = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "vocab.txt",
                                        "merges.txt",
                                        "tokenizer.model",
                                        "spiece.model",
                                        "chat_template.json",
                                        "chat_template.jinja",
                                        "sentencepiece.bpe.model",
                                        "generation_config.json"};

std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

// The latest that was staged whole and never committed.
std::optional<TrainingCheckpoint> FindStaged(const fs::path& experiment) {
  std::optional<TrainingCheckpoint> latest;
  for (const fs::path& launch : EntriesOf(experiment / kStaging)) {
    if (!launch.filename().string().starts_with(kLaunchPrefix)) continue;
    const StagingFolder staging(launch);
    for (const int64_t steps : staging.Staged()) {
      if (fs::exists(staging.VariablesOf(steps)) && (!latest || steps > latest->steps))
        latest = {steps, staging.VariablesOf(steps)};
    }
  }
  const std::optional<TrainingCheckpoint> committed = TrainingCheckpoint::Find(experiment);
  return latest && committed && committed->steps >= latest->steps ? std::nullopt : latest;
}

// What a run leaves that ends before it has written its settings. The log is only ever added to.
bool IsTraceOfAStart(const fs::path& entry) {
  const std::string name = entry.filename();
  if (name.starts_with(kOldDraftPrefix) || name == FileLock::LinkOf(kLog).filename()) return true;
  if (name != kLog || !fs::is_regular_file(fs::symlink_status(entry))) return false;
  const Mapping log = Mapping::OfFile(entry);
  return log.text().empty() || log.text().starts_with("shakedown train ");
}

// A run that was killed a moment ago may have left a child, between fork and exec, with its lock.
FileLock LockSoon(const fs::path& file, const std::string& refusal) {
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (std::optional<FileLock> lock = FileLock::Try(file)) return *std::move(lock);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return FileLock::Acquire(file, refusal);
}

}  // namespace

Experiment::Experiment(fs::path folder, const ModelPacker& packer, const Program& step,
                       const TrialDraft& draft, const ResumeOptions& resume)
    : folder_(std::move(folder)), packer_(packer), step_(step), manifest_(folder_) {
  // Weights that could not be saved are refused before any training.
  packer.AsPublished(TrainingCheckpoint{0, folder_}.Variables(step));
  RequireOnlyARun();
  fs::create_directories(folder_);
  lock_ = LockSoon(folder_ / kLog, folder_.string() + " is in use by another run");
  manifest_ = Manifest(folder_);
  settings_.emplace(packer, draft);

  checkpoint_ = TrainingCheckpoint::Find(folder_);
  const std::optional<TrainingCheckpoint> staged = FindStaged(folder_);
  if (checkpoint_ || staged) {
    RequireSameRun(resume);
  } else if (fs::exists(folder_ / packer_.weights_file())) {
    Refuse("holds trained weights, but no checkpoint to go on from");
  }
  if (!manifest_.Owns(kLog)) AdoptFiles();
  for (const char* name : {kSettings, kSummary, packer_.weights_file()})
    manifest_.RequireWritable(name);
  if (!packer.PublishedConfig().empty()) manifest_.RequireWritable(packer_.config_file());
  if (!manifest_.names().contains(kStagingMark)) manifest_.RequireWritable(kStaging);
  manifest_.Write(kStagingMark, "`shakedown train` stages checkpoints here, and deletes it all.\n");
  log_.AddFile(Descriptor::Open(folder_ / kLog, O_WRONLY | O_APPEND | O_NOFOLLOW), folder_ / kLog);
  Log(packer.common().context.packed_with);

  if (staged) Commit(*staged);
  if (checkpoint_) {
    RemoveOlderCheckpoints();
  } else {
    // A checkpoint that is staged and then abandoned needs them.
    Replace(kSettings, settings_->Text());
  }
}

Experiment::~Experiment() {
  try {
    // The next run commits a checkpoint that this one could not.
    if (FindStaged(folder_)) return;
    ClearStaging();
    manifest_.Remove(kStagingMark);
  } catch (const std::exception&) {
    // The next run clears whatever is left.
  }
}

std::optional<RecordedRun> Experiment::RunToResume(const fs::path& folder) {
  if (!TrainingCheckpoint::Find(folder) && !FindStaged(folder)) return std::nullopt;
  return RecordedRun::In(folder);
}

void Experiment::Refuse(const std::string& why) const {
  Fail(ErrorType::kAlreadyExists, "{} {}; choose another --out", folder_.string(), why);
}

void Experiment::RequireOnlyARun() const {
  if (manifest_.names().contains(kLog) || RecordedRun::In(folder_)) return;
  for (const fs::path& entry : EntriesOf(folder_)) {
    // The root of a new volume has lost+found.
    if (IsTraceOfAStart(entry) || entry.filename() == "lost+found") continue;
    Refuse(fmt::format("holds other files than a training run's, such as {}",
                       entry.filename().string()));
  }
}

void Experiment::RequireSameRun(const ResumeOptions& resume) const {
  if (!RecordedRun::In(folder_))
    Refuse("holds a checkpoint, but its settings.json is missing or damaged");
  const Strings differences = settings_->DifferencesFrom(folder_, resume);
  if (!differences.empty()) Refuse("holds a run " + Join(differences, "; "));
}

// For a folder without a manifest: a new one, or one that is known by its settings, because release
// 0.1 wrote it or it was copied without its hidden files.
void Experiment::AdoptFiles() {
  Strings names = {kLog};
  if (RecordedRun::In(folder_)) names.insert(names.end(), {kSettings, kSummary});
  if (checkpoint_) {
    names.emplace_back(packer_.weights_file());
    if (!packer_.PublishedConfig().empty()) names.emplace_back(packer_.config_file());
    const fs::path name = checkpoint_->folder.filename();
    for (const State& state : step_.state) names.push_back(name / state.name);
    for (const fs::path& file : EntriesOf(checkpoint_->folder)) {
      if (IsLossScalingState(file.filename())) names.push_back(name / file.filename());
    }
  }
  manifest_.Adopt(names);
  // Making one removes those that were abandoned.
  const ScratchFolder sweep(folder_, kOldDraftPrefix);
}

void Experiment::WriteSummary(std::string_view json) { Replace(kSummary, json); }

fs::path Experiment::Keep(const fs::path& staged, const fs::path& name) {
  fs::path kept = manifest_.Claim(name);
  fs::rename(staged, kept);
  return kept;
}

void Experiment::Replace(const fs::path& name, std::string_view bytes) {
  const fs::path draft = folder_ / kStaging / name;
  Descriptor::Open(draft, O_WRONLY | O_CREAT | O_TRUNC).Write(bytes, folder_ / name);
  SyncToDisk(draft);
  fs::rename(draft, manifest_.Claim(name));
  SyncToDisk(folder_);
}

StagingFolder Experiment::NewStaging() {
  ClearStaging();
  StagingFolder staging(fs::absolute(folder_) / kStaging /
                        (std::string(kLaunchPrefix) + RandomToken()));
  fs::create_directory(staging.path());
  SyncToDisk(folder_ / kStaging);
  return staging;
}

void Experiment::ClearStaging() const {
  for (const fs::path& entry : EntriesOf(folder_ / kStaging)) {
    if (entry == folder_ / kStagingMark) continue;
    // Once it is renamed, ranks that outlived their `train` cannot reach it, and what a kill leaves
    // of it is not taken for a whole checkpoint.
    const fs::path discarded = folder_ / kStaging / ("discarded-" + RandomToken());
    fs::rename(entry, discarded);
    std::error_code still_open;
    fs::remove_all(discarded, still_open);
  }
}

void Experiment::RequireRoom() const {
  constexpr int64_t kBlockBytes = 4096;
  int64_t checkpoint_bytes = 0;
  int64_t largest_file = 0;
  for (const CheckpointPlan::Variable& variable : CheckpointVariables(step_)) {
    checkpoint_bytes += RoundUp(variable.type.bytes(), kBlockBytes) + kBlockBytes;
    largest_file = std::max(largest_file, variable.type.bytes() + kBlockBytes);
  }
  int64_t weight_bytes = kBlockBytes;
  for (const auto& [name, tensor] :
       packer_.AsPublished(TrainingCheckpoint{0, folder_}.Variables(step_))) {
    // With its entry in the header.
    weight_bytes += TensorType{tensor.dtype, tensor.shape}.bytes() + std::ssize(name) + 128;
  }
  largest_file = std::max(largest_file, weight_bytes);

  // The older checkpoint stays until the newer is whole, and a resumed run has its older already.
  const int64_t needed = (checkpoint_bytes + weight_bytes) * (checkpoint_ ? 1 : 2);
  if (const uintmax_t free = fs::space(folder_).available; std::cmp_less(free, needed)) {
    Fail(ErrorType::kResourceExhausted,
         "saving needs {} on the disk of {}, which has {} free: a checkpoint takes {} and {} {}, "
         "and the older ones stay until the newer are whole",
         FormatBytes(needed), folder_.string(), FormatBytes(static_cast<int64_t>(free)),
         FormatBytes(checkpoint_bytes), packer_.weights_file(), FormatBytes(weight_bytes));
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_less(limit.rlim_cur, largest_file)) {
    Fail(ErrorType::kResourceExhausted, "saving writes a file of {}, but `ulimit -f` allows {}",
         FormatBytes(largest_file), FormatBytes(static_cast<int64_t>(limit.rlim_cur)));
  }
}

void Experiment::CommitStaged(const StagingFolder& staging) {
  const std::vector<int64_t> staged = staging.Staged();
  if (staged.empty()) return;
  if (!checkpoint_ || checkpoint_->steps < staged.back())
    Commit({staged.back(), staging.VariablesOf(staged.back())});
  for (const int64_t steps : staged) staging.Release(steps);
}

// These are the same at every checkpoint of one run, so a resumed run keeps the user's edits to
// them. It replaces only a configuration of release 0.1, which did not describe the saved weights.
void Experiment::WriteModelFiles() {
  if (std::exchange(wrote_model_files_, true)) return;
  const auto exists = [&](const char* name) {
    return fs::exists(fs::symlink_status(folder_ / name));
  };
  if (const std::string config = packer_.PublishedConfig(); !config.empty()) {
    const std::optional<RecordedRun> recorded = RecordedRun::In(folder_);
    if (!checkpoint_ || !exists(packer_.config_file()) || (recorded && recorded->version == 1))
      Replace(packer_.config_file(), config);
  }
  if (packer_.kind() == ModelPacker::Kind::kConfiguration) {
    const fs::path source = FolderOf(ConfigFile(packer_.source().spec.name));
    for (const char* name : kCompanionFiles) {
      const bool stays = exists(name) && (checkpoint_ || !manifest_.Owns(name));
      if (fs::is_regular_file(source / name) && !stays) Replace(name, ReadFile(source / name));
    }
  }
  Replace(kSettings, settings_->Text());
}

// Until the checkpoint is renamed, the next run would do all of this again.
void Experiment::Commit(const TrainingCheckpoint& staged) {
  WriteModelFiles();
  const fs::path weights = folder_ / kStaging / packer_.weights_file();
  WriteSafetensors(weights, packer_.AsPublished(staged.Variables(step_)));
  fs::rename(weights, manifest_.Claim(packer_.weights_file()));
  SyncToDisk(folder_);

  const fs::path name = TrainingCheckpoint::FolderName(staged.steps);
  Strings files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged.folder)) {
    if (!entry.is_directory())
      files.push_back(name / entry.path().lexically_relative(staged.folder));
  }
  manifest_.ClaimAll(files);
  fs::rename(staged.folder, folder_ / name);
  checkpoint_ = {staged.steps, folder_ / name};
  RemoveOlderCheckpoints();
  Log(fmt::format("saved {}", name.string()));
}

void Experiment::RemoveOlderCheckpoints() {
  std::set<std::string> older;
  for (const std::string& file : manifest_.names()) {
    const std::string name = file.substr(0, file.find('/'));
    const std::optional<int64_t> steps = TrainingCheckpoint::StepsIn(name);
    if (steps && checkpoint_ && *steps < checkpoint_->steps) older.insert(name);
  }
  SyncToDisk(folder_);
  manifest_.RemoveAll({older.begin(), older.end()});
}

}  // namespace shakedown
