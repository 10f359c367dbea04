#include "tuner/search/search_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <nlohmann/json.hpp>

#include "tuner/report/framework_exports.h"
#include "tuner/report/html_report.h"
#include "tuner/report/ranking_text.h"

namespace shakedown {

SearchFolder::SearchFolder(fs::path path, Facts settings, const Hardware& hardware)
    : path_(std::move(path)), settings_(std::move(settings)) {
  fs::create_directories(path_);
  if (!fs::is_empty(path_) && !fs::exists(path_ / "tune.log")) {
    Fail(ErrorType::kAlreadyExists, "{} holds other files than a search's; choose another --out",
         path_.string());
  }
  log_ = Descriptor::Open(path_ / "tune.log", O_WRONLY | O_CREAT | O_APPEND);
  if (flock(log_.number(), LOCK_EX | LOCK_NB) != 0) {
    Fail(ErrorType::kAlreadyExists, "another search is using {}", path_.string());
  }
  WriteFileAtomically(HardwareFile(path_), ToJson(hardware));
  nlohmann::ordered_json json = {{"schema_version", 1}};
  for (const auto& [name, value] : settings_) {
    json[name] = value;
    Log(fmt::format("{}: {}", name, value));
  }
  WriteFileAtomically(path_ / "settings.json",
                      json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void SearchFolder::Log(const std::string& line) const {
  log_.Write(line + "\n", path_ / "tune.log");
}

void SearchFolder::Save(const Ranking& ranking, int64_t batch_size, const Strings& notes) const {
  Facts facts = settings_;
  for (const std::string& note : notes) facts.emplace_back("Note", note);
  WriteFileAtomically(path_ / "history.csv", ToCsv(ranking));
  WriteFileAtomically(path_ / "ranking.json", ToJson(ranking));
  WriteFileAtomically(report(), HtmlReport(ranking, facts));

  std::map<std::string, std::string> files;
  if (const Candidate* const best = ranking.best()) {
    files = FrameworkExports(best->strategy, batch_size);
    files["winner.txt"] = ToString(best->strategy) + "\n";
  }
  Strings names = FrameworkExportNames();
  names.emplace_back("winner.txt");
  for (const std::string& name : names) {
    files.contains(name) ? WriteFileAtomically(path_ / name, files[name])
                         : static_cast<void>(fs::remove(path_ / name));
  }
}

}  // namespace shakedown
