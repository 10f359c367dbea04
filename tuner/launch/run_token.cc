#include "tuner/launch/run_token.h"

namespace shakedown {

RunToken::RunToken(const RunSettings& settings, const fs::path& folder) {
  if (settings.rendezvous.empty()) {
    // In a folder the token only names the job, and the folder's permissions guard the run.
    argument_ = "--token=" + RandomToken();
    return;
  }
  fs::create_directories(folder);
  const fs::path file =
      fs::absolute(private_folder_.emplace(folder, ".shakedown-").path()) / "token";
  WriteFileAtomically(file, RandomToken() + RandomToken());
  argument_ = "--token_file=" + file.string();
}

}  // namespace shakedown
