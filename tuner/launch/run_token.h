#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

// A fresh token for the ranks of one launch. At a rendezvous address it is what keeps strangers
// out, so it then travels in a file that only this user can read, and not on a command line.
class RunToken {
 public:
  // All ranks must see `folder`. The file is there until the token is destroyed.
  RunToken(const RunSettings& settings, const fs::path& folder);

  // The flag that gives a rank the token.
  const std::string& Argument() const { return argument_; }

 private:
  std::optional<ScratchFolder> private_folder_;
  std::string argument_;
};

}  // namespace shakedown
