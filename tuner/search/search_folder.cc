#include "tuner/search/search_folder.h"

#include <fcntl.h>
#include <map>

#include "base/json.h"
#include "tuner/format/manifest.h"
#include "tuner/search/framework_exports.h"
#include "tuner/search/ranking_text.h"

namespace shakedown {
namespace {

constexpr const char* kLog = "tune.log";
constexpr const char* kSettings = "settings.json";
// A manifest lists only files, so this one stands for its folder.
constexpr const char* kTrialsMarker = "trials/.shakedown-trials";

Strings WinnerFiles() {
  Strings names = FrameworkExportNames();
  names.emplace_back("winner.txt");
  return names;
}

Strings AllFiles() {
  Strings names = WinnerFiles();
  names.insert(names.end(), {kLog, kSettings, "hardware.json", "history.csv", "ranking.json",
                             "report.html", kTrialsMarker});
  return names;
}

// Release 0.1 wrote no manifest, so its searches are known by what their settings say.
bool HasSettingsOfSearch(const fs::path& folder) {
  const fs::path file = folder / kSettings;
  if (!fs::is_regular_file(file) || fs::file_size(file) > kMaxSettingsBytes) return false;
  const auto settings = TryParseJson<SortedJson>(ReadFile(file), kMaxSettingsBytes);
  return settings.contains("schema_version") && settings.contains("Command") &&
         settings["Command"].is_string() &&
         settings["Command"].get<std::string>().starts_with("shakedown tune ");
}

void MarkTrials(const fs::path& folder) {
  fs::create_directories(FolderOf(folder / kTrialsMarker));
  Descriptor::Open(folder / kTrialsMarker, O_WRONLY | O_CREAT);
}

// Changes nothing in a folder that it refuses.
void Claim(const fs::path& folder) {
  Manifest manifest(folder);
  if (!manifest.exists() && HasSettingsOfSearch(folder)) {
    manifest.RequireWritable("trials/" + RandomToken());
    MarkTrials(folder);
    manifest.Adopt(AllFiles());
  } else if (!manifest.names().contains(kLog) && !fs::is_empty(folder)) {
    Fail(ErrorType::kAlreadyExists,
         "{} holds files that no search wrote, such as {}; choose an empty or new folder for --out",
         folder.string(), fs::directory_iterator(folder)->path().filename().string());
  }
  for (const std::string& name : AllFiles()) manifest.RequireWritable(name);
  const fs::path trials = FolderOf(folder / kTrialsMarker);
  if (fs::exists(trials) && !fs::is_empty(trials) && !fs::exists(folder / kTrialsMarker)) {
    Fail(ErrorType::kAlreadyExists,
         "{} exists already, and no search wrote it; move it, or choose another --out",
         trials.string());
  }
  manifest.ClaimAll({kLog, kTrialsMarker});
  MarkTrials(folder);
}

}  // namespace

SearchFolder::SearchFolder(fs::path path, Facts settings, const Hardware& hardware)
    : path_(std::move(path)), settings_(std::move(settings)) {
  fs::create_directories(path_);
  Claim(path_);
  lock_ =
      FileLock::Acquire(path_ / kLog, fmt::format("another search is using {}", path_.string()));
  log_.AddFile(Descriptor::Open(path_ / kLog, O_WRONLY | O_APPEND), path_ / kLog);
  Manifest manifest(path_);
  manifest.Write(HardwareFile(""), ToJson(hardware));
  Json json = {{"schema_version", 1}};
  for (const auto& [name, value] : settings_) {
    json[name] = value;
    Log(fmt::format("{}: {}", name, value));
  }
  manifest.Write(kSettings, JsonText(json));
}

void SearchFolder::Save(
    const Ranking& ranking, const ModelOutline& model,
    const std::function<std::string(const Ranking&, const Facts&)>& render_report) const {
  Facts facts = settings_;
  for (const std::string& note : ranking.notes) facts.emplace_back("Note", note);
  Manifest manifest(path_);
  manifest.Write("history.csv", ToCsv(ranking));
  manifest.Write("ranking.json", ToJson(ranking));
  manifest.Write(report().filename(), render_report(ranking, facts));

  std::map<std::string, std::string> files;
  if (const Candidate* const best = ranking.best()) {
    files = FrameworkExports(best->strategy, model);
    files["winner.txt"] = ToString(best->strategy) + "\n";
  }
  for (const std::string& name : WinnerFiles()) {
    if (files.contains(name)) {
      manifest.Write(name, files[name]);
    } else {
      manifest.Remove(name);
    }
  }
}

}  // namespace shakedown
