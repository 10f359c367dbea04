#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/files.h"

namespace shakedown {

// Where the ranks of one run leave short messages for each other, to find each other.
class Store {
 public:
  virtual ~Store() = default;
  virtual void Set(const std::string& key, const std::string& value) = 0;
  // Waits until the key is set.
  virtual std::string Wait(const std::string& key) = 0;
};

// Gives each of `size` members the line that every one of them brings, once all have.
std::vector<std::string> ExchangeLines(Store& store, const std::string& key, int index, int size,
                                       const std::string& line);

// A file for each key, in a folder that belongs to the run.
class FolderStore : public Store {
 public:
  explicit FolderStore(fs::path folder) : folder_(std::move(folder)) {}

  void Set(const std::string& key, const std::string& value) override;
  std::string Wait(const std::string& key) override;

 private:
  fs::path folder_;
};

}  // namespace shakedown
