#include "comm/store.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/file_lock.h"
#include "base/strings.h"
#include "graph/attribute.h"

namespace shakedown {

Strings ExchangeLines(Store& store, const std::string& key, int index, int size,
                      const std::string& line) {
  const auto key_of = [&](int member) { return fmt::format("{}.{}", key, member); };
  if (index != 0) {
    store.Set(key_of(index), line);
    return Split(store.Wait(key_of(0)), '\n');
  }
  Strings lines = {line};
  for (int member = 1; member < size; ++member) lines.push_back(store.Wait(key_of(member)));
  if (size > 1) store.Set(key_of(0), Join(lines, "\n"));
  return lines;
}

void FolderStore::Set(const std::string& key, const std::string& value) {
  WriteFileAtomically(FileOf(key), value);
}

std::string FolderStore::Wait(const std::string& key) {
  using std::chrono::microseconds;
  for (microseconds pause(50); !fs::exists(FileOf(key));) {
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 5 / 4, microseconds(20'000));
  }
  return ReadFile(FileOf(key));
}

std::optional<std::string> FolderStore::Claim(const std::string& key, const std::string& value) {
  return CreateFileAtomically(FileOf(key), value) ? value : ReadFile(FileOf(key));
}

std::optional<std::string> FolderStore::Find(const std::string& key) {
  if (!fs::exists(FileOf(key))) return std::nullopt;
  return ReadFile(FileOf(key));
}

Membership FolderStore::MembershipOf(int member) {
  if (!fs::exists(MemberFile(kJoined, member))) return Membership::kAbsent;
  return FileLock::IsHeld(MemberFile(kAlive, member)) ? Membership::kPresent : Membership::kLeft;
}

fs::path FolderStore::MemberFile(std::string_view kind, int member) const {
  return folder_ / fmt::format("{}.{}", kind, member);
}

}  // namespace shakedown
