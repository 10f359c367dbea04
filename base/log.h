// Logging, through spdlog. Each line is one write, so the lines of several processes stay whole,
// and nothing is buffered when a process is killed.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include "base/error.h"
#include "base/files.h"

namespace shakedown {

class Logger {
 public:
  // It has nowhere to write until a destination is added. `prefix` starts every line.
  explicit Logger(const std::string& prefix = "");
  // To standard error, which leaves a command's own output clean.
  static Logger Console(const std::string& prefix = "");

  // If the file cannot be written, logging throws an Error with its `name`. Without a name the line
  // is dropped, for a log that is no reason to fail.
  void AddFile(Descriptor file, const std::string& name = "");

  void Info(std::string_view line) const;
  // These two put "note: " and "warning: " after the prefix.
  void Note(std::string_view line) const;
  void Warning(std::string_view line) const;
  void Failure(const Error& error) const;

 private:
  struct Backend;
  std::shared_ptr<Backend> backend_;
};

}  // namespace shakedown
