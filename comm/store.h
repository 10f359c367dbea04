// A key-value store that the ranks of one run share, as torch.distributed's Store is. They use it
// to find each other, and to learn how the others ended. It is a folder, or a server (comm/tcp/).

#pragma once

#include <string>
#include <utility>
#include <vector>

#include <optional>
#include "base/files.h"

namespace shakedown {

enum class Membership { kAbsent, kPresent, kLeft };

class Store {
 public:
  virtual ~Store() = default;

  // Returns once the value is on its way.
  virtual void Set(const std::string& key, const std::string& value) = 0;
  // Waits until the key is set.
  virtual std::string Wait(const std::string& key) = 0;

  // The calls below never wait long, since the store's host may be suspended or cut off.
  virtual void Post(const std::string& key, const std::string& value) = 0;
  // Sets the key unless it is set, and returns the value that the key then has. Empty if there is
  // no answer.
  virtual std::optional<std::string> Claim(const std::string& key, const std::string& value) = 0;
  // What is known of the key so far. The first call starts to watch it.
  virtual std::optional<std::string> Find(const std::string& key) = 0;
  // Watches all keys with this prefix, and takes in their news. Returns whether Find now knows all
  // that a member had set before it was seen to leave.
  virtual bool WatchAll(const std::string& prefix) = 0;
  // A member has left once its process has ended, however that came about.
  virtual Membership MembershipOf(int member) = 0;
  // Whether nothing more will be heard from the store.
  virtual bool IsSevered() const = 0;
};

// All-gathers one line of text from each of `size` members.
std::vector<std::string> ExchangeLines(Store& store, const std::string& key, int index, int size,
                                       const std::string& line);

// A file for each key, in a folder that belongs to the run. A member locks its file
// `alive.<member>` while it lives, and then sets the key `joined.<member>`.
class FolderStore : public Store {
 public:
  static constexpr std::string_view kAlive = "alive";
  static constexpr std::string_view kJoined = "joined";

  explicit FolderStore(fs::path folder) : folder_(std::move(folder)) {}

  void Set(const std::string& key, const std::string& value) override;
  std::string Wait(const std::string& key) override;
  void Post(const std::string& key, const std::string& value) override { Set(key, value); }
  std::optional<std::string> Claim(const std::string& key, const std::string& value) override;
  std::optional<std::string> Find(const std::string& key) override;
  bool WatchAll(const std::string& /*prefix*/) override { return true; }
  Membership MembershipOf(int member) override;
  bool IsSevered() const override { return false; }

  const fs::path& folder() const { return folder_; }

 protected:
  virtual fs::path FileOf(const std::string& key) const { return folder_ / key; }
  fs::path MemberFile(std::string_view kind, int member) const;

 private:
  fs::path folder_;
};

}  // namespace shakedown
