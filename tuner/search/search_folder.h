// Writes the files that `tune` and `plan --out` leave, and never one of the user's.

#pragma once

#include <functional>

#include "base/file_lock.h"
#include "base/files.h"
#include "base/log.h"
#include "tuner/cost/hardware.h"
#include "tuner/search/candidate.h"
#include "tuner/search/model_outline.h"

namespace shakedown {

// What a search keeps beside its trials. Only one search at a time can have a folder.
class SearchFolder {
 public:
  using Facts = std::vector<std::pair<std::string, std::string>>;

  // Refuses a folder that is neither empty nor an earlier search's, and one in which a file of the
  // user's has a name that a search writes. All of `trials/` belongs to the search.
  SearchFolder(fs::path path, Facts settings, const Hardware& hardware);

  static fs::path HardwareFile(const fs::path& folder) { return folder / "hardware.json"; }

  void Log(const std::string& line) const { log_.Info(line); }
  // Rewrites the history, the report and the winner's files.
  void Save(const Ranking& ranking, const ModelOutline& model,
            const std::function<std::string(const Ranking&, const Facts&)>& render_report) const;
  fs::path report() const { return path_ / "report.html"; }

 private:
  fs::path path_;
  Facts settings_;
  FileLock lock_;
  Logger log_;
};

}  // namespace shakedown
