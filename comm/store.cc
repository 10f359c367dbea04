#include "comm/store.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace shakedown {

void FolderStore::Set(const std::string& key, const std::string& value) {
  WriteFileAtomically(folder_ / key, value);
}

std::string FolderStore::Wait(const std::string& key) {
  using std::chrono::microseconds;
  for (microseconds pause(50); !fs::exists(folder_ / key);) {
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 5 / 4, microseconds(20'000));
  }
  return ReadFile(folder_ / key);
}

}  // namespace shakedown
