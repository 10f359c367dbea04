#include "tuner/check/check.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/clock.h"
#include "base/file_lock.h"
#include "base/process.h"
#include "tuner/format/context.h"
#include "tuner/format/rank_report.h"

namespace shakedown {
namespace {

using Status = CheckOutcome::Status;

// How long a program's process gets to stop its ranks. The launcher gives them ten seconds.
constexpr double kStoppingSeconds = 12;

bool MatchesAny(const fs::path& path, const Strings& patterns) {
  return std::ranges::any_of(patterns, [&](std::string pattern) {
    if (pattern.starts_with("./")) pattern.erase(0, 2);
    if (pattern.ends_with('/')) pattern.pop_back();
    return (!pattern.empty() && IsWithin(path, pattern)) ||
           fnmatch(pattern.c_str(), path.c_str(), FNM_LEADING_DIR) == 0 ||
           fnmatch(("*/" + pattern).c_str(), path.c_str(), FNM_LEADING_DIR) == 0;
  });
}

// Refused before any work, so that a long check does not end with nowhere to write.
void RequireWritable(const fs::path& file, const char* flag,
                     const std::vector<CheckTarget>& targets) {
  const fs::path real = fs::weakly_canonical(fs::absolute(file));
  for (const CheckTarget& target : targets) {
    if (target.fault) continue;
    const fs::path folder = fs::canonical(target.is_trial ? target.path : FolderOf(target.path));
    Require(!target.is_trial || !IsWithin(real, folder),
            "{}: {} is inside the saved trial {}, which check never changes", flag, file.string(),
            target.path.string());
  }
  Require(!fs::is_directory(file), "{}: {} is a folder, not a file", flag, file.string());
  if (!fs::is_other(file) && access(FolderOf(real).c_str(), W_OK) != 0)
    throw SystemError(errno, fmt::format("{}: cannot write {}", flag, file.string()));
}

// A program's weights can have any name, so no file is replaced that is not a report already.
void RequireNothingIsLost(const fs::path& report, const fs::path& record) {
  Require(fs::weakly_canonical(fs::absolute(report)) != fs::weakly_canonical(fs::absolute(record)),
          "--junit: {} is the record", report.string());
  if (!fs::is_regular_file(report) || report.extension() == ".xml") return;
  const Mapping old = Mapping::OfFile(report);
  if (old.text().empty() || old.text().starts_with("<?xml")) return;
  Fail(ErrorType::kAlreadyExists, "--junit: {} exists and is not XML, so it will not be replaced",
       report.string());
}

class Checker {
 public:
  Checker(const CheckRequest& request, const std::function<void(const CheckOutcome&)>& announce)
      : request_(request),
        announce_(announce),
        records_(request.settings.records),
        record_file_(request.record_file.empty() ? kUsualRecordFile : request.record_file),
        record_folder_(fs::absolute(record_file_).lexically_normal().parent_path()),
        targets_(FindTargets(request.paths)) {}

  CheckReport Run() && {
    if (records_) RequireWritable(record_file_, "--record", targets_);
    if (!request_.report_file.empty()) {
      RequireWritable(request_.report_file, "--junit", targets_);
      RequireNothingIsLost(request_.report_file, record_file_);
    }
    if (fs::exists(record_file_) || (!records_ && !request_.record_file.empty())) {
      record_ = LoadCheckRecord(record_file_);
      report_.record_file = record_file_;
    }

    const SignalGate gate;
    for (const CheckTarget& target : targets_) Add(target.path, OutcomeOf(target, gate));
    AccountForLostPrograms();
    FindUnusedFlags();
    if (!changes_.empty()) {
      SaveChanges(gate);
      report_.record_file = record_file_;
    }
    return std::move(report_);
  }

 private:
  std::string KeyOf(const fs::path& path) const {
    return Printable(
        fs::absolute(path).lexically_normal().lexically_relative(record_folder_).string());
  }

  // Another `check --record` may have written the file since this one read it.
  void SaveChanges(const SignalGate& gate) const {
    constexpr double kLockSeconds = 60;
    const fs::path file = fs::weakly_canonical(fs::absolute(record_file_));
    const fs::path lock_file = FolderOf(file) / ("." + file.filename().string() + ".lock");
    std::optional<FileLock> lock;
    for (const double end = Now() + kLockSeconds; !(lock = FileLock::Try(lock_file));) {
      if (const int signal = gate.Wait(0.01))
        Fail(ErrorType::kFatal, "stopped by {}", DescribeSignal(signal));
      if (Now() < end) continue;
      Fail(ErrorType::kAlreadyExists, "another check is writing {} and does not let go{}",
           record_file_.string(), FileLock::Advice(lock_file));
    }
    CheckRecord record = fs::exists(file) ? LoadCheckRecord(file) : CheckRecord();
    for (const auto& [key, entry] : changes_) {
      record.erase(key);
      if (entry) record.emplace(key, *entry);
    }
    WriteFileAtomically(file, ToJson(record));
    fs::remove(lock_file);
  }

  void Add(const fs::path& path, CheckOutcome outcome) {
    outcome.name = path;
    announce_(report_.outcomes.emplace_back(std::move(outcome)));
  }

  CheckOutcome OutcomeOf(const CheckTarget& target, const SignalGate& gate) {
    if (MatchesAny(target.path, request_.skipped))
      return {.status = Status::kSkipped, .reasons = {"it matches --skip"}};
    CheckOutcome outcome;
    if (target.fault) {
      outcome.SetFailure(*target.fault);
      return outcome;
    }
    const std::string key = KeyOf(target.path);
    const Observation* recorded = record_.contains(key) ? &record_.at(key) : nullptr;
    const double started_at = Now();
    outcome = ExamineApart(target, recorded, gate);
    outcome.seconds = Now() - started_at;
    if (outcome.status == Status::kRecorded) {
      Observation entry = outcome.observed.value();
      if (!entry.run && recorded != nullptr && recorded->hashes == entry.hashes)
        entry.run = recorded->run;
      changes_[key] = std::move(entry);
    }
    return outcome;
  }

  CheckOutcome ExamineApart(const CheckTarget& target, const Observation* recorded,
                            const SignalGate& gate) const {
    const ScratchFolder scratch;
    const fs::path answer = scratch.path() / "outcome";
    ChildProcess child(gate, SIGTERM, [&] {
      // The ranks would print every step.
      dup2(Descriptor::Open("/dev/null", O_WRONLY).number(), STDERR_FILENO);
      WriteFileAtomically(answer,
                          Serialize(Examine(target, recorded, request_.settings, scratch.path())));
      return 0;
    });
    int signal = 0;
    for (const double end = Now() + request_.deadline; !child.Poll() && signal == 0 && Now() < end;)
      signal = gate.Wait(std::clamp(end - Now(), 0.0, 0.5));
    const bool late = !child.Poll();
    // It may be between two runs, or about to start one, so it is asked until it ends.
    for (const double end = Now() + kStoppingSeconds; !child.Poll() && Now() < end;) {
      child.Signal(SIGTERM);
      signal = std::max(signal, gate.Wait(0.5));
    }
    const ChildProcess::Exit exit = child.Kill();
    if (signal == 0) signal = gate.Wait(0);
    if (signal != 0) Fail(ErrorType::kFatal, "stopped by {}", DescribeSignal(signal));

    if (!late && fs::exists(answer)) return ParseCheckOutcome(ReadFile(answer));
    CheckOutcome outcome;
    if (exit.RanOutOfMemory()) {
      outcome.SetFailure({ErrorType::kResourceExhausted, "the host is out of memory"});
      return outcome;
    }
    outcome.SetFailure(
        late ? Error(ErrorType::kExecutionTimeout,
                     fmt::format("it did not end within {:g} s (--deadline)", request_.deadline))
             : Error(ErrorType::kFatal, "the process that checks it " + exit.Describe()));
    return outcome;
  }

  void FindUnusedFlags() {
    for (const std::string& pattern : request_.skipped) {
      const auto matches = [&](const CheckTarget& one) { return MatchesAny(one.path, {pattern}); };
      if (std::ranges::none_of(targets_, matches))
        report_.unused_flags.push_back("--skip " + pattern);
    }
    // A program that failed may not have got as far as its inputs.
    if (report_.Count(Status::kFailed) > 0) return;
    const InputSizes& sizes = request_.settings.sizes;
    Strings given;
    for (const auto& [name, shape] : sizes.shapes) given.push_back("--shape " + name);
    if (sizes.batch_size) given.emplace_back("--batch_size");
    for (const CheckOutcome& outcome : report_.outcomes) {
      for (const std::string& flag : outcome.used_flags) std::erase(given, flag);
    }
    report_.unused_flags.insert(report_.unused_flags.end(), given.begin(), given.end());
  }

  // A program on record that the search should have found is a failure, or leaves a new record.
  void AccountForLostPrograms() {
    std::set<std::string> found;
    std::vector<fs::path> unsearched;
    for (const CheckTarget& target : targets_) {
      found.insert(KeyOf(target.path));
      if (target.fault && !target.path.empty()) unsearched.push_back(target.path);
    }
    const auto lies_in = [&](const std::string& key, const std::vector<fs::path>& folders) {
      return std::ranges::any_of(folders, [&](const fs::path& folder) {
        return IsWithin(record_folder_ / key, record_folder_ / KeyOf(folder));
      });
    };
    for (const auto& [key, entry] : record_) {
      if (found.contains(key) || !lies_in(key, request_.paths) || lies_in(key, unsearched))
        continue;
      const fs::path path =
          (record_folder_ / key).lexically_normal().lexically_proximate(fs::current_path());
      std::error_code absent;
      // It may have been checked by name, from a place that a search passes over.
      if (MatchesAny(path, request_.skipped) || fs::is_regular_file(path, absent) ||
          fs::exists(path / ContextFileName(0), absent))
        continue;
      if (records_) {
        changes_[key] = std::nullopt;
        continue;
      }
      CheckOutcome outcome;
      outcome.SetFailure({ErrorType::kNotFound, "it is on record but gone; --record drops it"});
      Add(path, std::move(outcome));
    }
  }

  const CheckRequest& request_;
  const std::function<void(const CheckOutcome&)>& announce_;
  bool records_;
  fs::path record_file_;
  fs::path record_folder_;
  std::vector<CheckTarget> targets_;
  // As it was when the check began.
  CheckRecord record_;
  // The entries to write, and empty ones for those to drop.
  std::map<std::string, std::optional<Observation>> changes_;
  CheckReport report_;
};

}  // namespace

int64_t CheckReport::Count(CheckOutcome::Status status) const {
  return std::ranges::count(outcomes, status, &CheckOutcome::status);
}

bool CheckReport::passed() const {
  return Count(Status::kFailed) == 0 && Count(Status::kSkipped) < std::ssize(outcomes);
}

CheckReport RunCheck(const CheckRequest& request,
                     const std::function<void(const CheckOutcome&)>& announce) {
  request.settings.run.CheckWindow();
  return Checker(request, announce).Run();
}

}  // namespace shakedown
