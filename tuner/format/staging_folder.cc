#include "tuner/format/staging_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <iomanip>
#include <sstream>
#include <string_view>
#include <system_error>

#include "base/strings.h"

namespace shakedown {
namespace {

constexpr const char* kPlan = "plan";
constexpr const char* kStop = "stop";
constexpr const char* kStarted = "started";
constexpr const char* kDraft = "draft";
constexpr const char* kVariables = "variables";
constexpr std::string_view kStagedPrefix = "staged-";

std::string StagedName(int64_t steps) { return fmt::format("{}{}", kStagedPrefix, steps); }

// NFS caches the absence of a name, but opening a folder always asks the server.
std::vector<std::string> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent))
    names.push_back(entry.path().filename());
  return names;
}

}  // namespace

// It is not JSON because a variable's name need not be UTF-8.
void StagingFolder::WritePlan(const CheckpointPlan& plan) const {
  std::ostringstream text;
  text << fmt::format("{} {}\n", plan.every_steps, plan.every_seconds);
  for (const CheckpointPlan::Variable& variable : plan.variables) {
    text << std::quoted(variable.name) << ' ' << variable.must_be_finite << ' '
         << Code(variable.type.dtype) << ' ' << variable.type.rank();
    for (const int64_t size : variable.type.shape) text << ' ' << size;
    text << '\n';
  }
  WriteFileAtomically(path_ / kPlan, text.str());
}

CheckpointPlan StagingFolder::ReadPlan() const {
  std::istringstream text(ReadFile(path_ / kPlan));
  CheckpointPlan plan;
  const auto require = [&](bool sound) {
    Require(sound, "{} is not a plan that `shakedown train` wrote", (path_ / kPlan).string());
  };
  require(!(text >> plan.every_steps >> plan.every_seconds).fail());
  for (CheckpointPlan::Variable variable; text >> std::quoted(variable.name);) {
    int64_t code = 0;
    int rank = 0;
    require(text >> variable.must_be_finite >> code >> rank && rank >= 0 && rank <= kMaxRank);
    variable.type = {DTypeOfCode(code), Shape(rank)};
    for (int64_t& size : variable.type.shape) require(!(text >> size).fail());
    plan.variables.push_back(variable);
  }
  return plan;
}

void StagingFolder::RequestStop(int signal) const {
  // A link needs no free block, so the request gets through on a full disk too.
  std::error_code requested_already;
  fs::create_symlink(std::to_string(signal), path_ / kStop, requested_already);
}

int StagingFolder::StopRequest() const {
  if (!Lists(kStop)) return 0;
  return static_cast<int>(ParseInt(fs::read_symlink(path_ / kStop).string()).value_or(SIGTERM));
}

void StagingFolder::MarkStarted() const { WriteFileAtomically(path_ / kStarted, ""); }

bool StagingFolder::HasStarted() const { return Lists(kStarted); }

fs::path StagingFolder::BeginDraft() const {
  // One level at a time, so that a staging folder which a later run has removed stays removed.
  fs::create_directory(path_ / kDraft);
  fs::create_directory(path_ / kDraft / kVariables);
  return path_ / kDraft / kVariables;
}

void StagingFolder::StageDraft(int64_t steps) const {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_ / kDraft)) {
    if (entry.is_directory()) SyncToDisk(entry);
  }
  SyncToDisk(path_ / kDraft);
  fs::rename(path_ / kDraft, path_ / StagedName(steps));
  SyncToDisk(path_);
}

std::vector<int64_t> StagingFolder::Staged() const {
  std::vector<int64_t> staged;
  for (const std::string& name : NamesIn(path_)) {
    if (!name.starts_with(kStagedPrefix)) continue;
    if (const std::optional<int64_t> steps = ParseInt(name.substr(kStagedPrefix.size())))
      staged.push_back(*steps);
  }
  std::ranges::sort(staged);
  return staged;
}

fs::path StagingFolder::VariablesOf(int64_t steps) const {
  return path_ / StagedName(steps) / kVariables;
}

void StagingFolder::Release(int64_t steps) const { fs::remove_all(path_ / StagedName(steps)); }

bool StagingFolder::Lists(const char* name) const {
  return std::ranges::count(NamesIn(path_), name) > 0;
}

void SyncToDisk(const fs::path& path) {
  const Descriptor file = Descriptor::Open(path, O_RDONLY);
  // EINVAL comes from a file system that has nothing to sync.
  if (fsync(file.number()) != 0 && errno != EINVAL)
    throw SystemError(errno, "cannot write " + path.string());
}

}  // namespace shakedown
