// Declares and parses the flags of one command, and prints its help. Flag names are spelled with
// underscores, and dashes are accepted too. Setters, switches and positionals refer to the caller's
// variables, which must be alive when Parse runs.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/flag_values.h"
#include "graph/attribute.h"

namespace shakedown {

class Flags {
 public:
  // Takes a flag's value, and throws Error if it is not a good one.
  using Setter = std::function<void(const std::string&)>;

  // `introduction` opens the help.
  explicit Flags(std::string introduction) : introduction_(std::move(introduction)) {}

  // Starts a heading in the help.
  void Section(std::string title) { section_ = std::move(title); }
  // `names` may list aliases and end with a short name: "devices,gpus,g".
  void Add(std::string names, std::string value_name, std::string help, Setter set);
  // The same for a flag that takes every word up to the next flag, as a shell's glob gives them.
  void AddList(std::string names, std::string value_name, std::string help, Setter add);
  void AddSwitch(std::string names, std::string help, bool& on);
  // The one argument that has no flag. It is required.
  void SetPositional(std::string name, std::string& value);
  // The same for one or more.
  void SetPositionals(std::string name, Strings& values);

  // Sets every flag that can be read, and then throws UsageError for the first that could not.
  // Returns false if it printed the help instead.
  bool Parse(const Strings& arguments);
  // Whether the last Parse was given the flag, by its first name.
  bool Given(std::string_view name) const;
  // The last value that it was given; empty if none.
  std::string ValueOf(std::string_view name) const;
  // The flags under a heading that the last Parse was given, as "--name".
  Strings GivenIn(std::string_view section) const;

 private:
  struct Flag {
    std::string section;
    std::string names;
    // Empty for a switch.
    std::string value_name;
    std::string help;
    Setter set;
    bool given = false;
    bool is_list = false;
    std::string value;

    std::string name() const { return names.substr(0, names.find(',')); }
  };

  struct Parser;
  void Apply(const std::string& name, const std::string& value);

  std::string introduction_;
  std::string section_ = "Options";
  std::vector<Flag> flags_;
  std::string positional_name_;
  std::string* positional_ = nullptr;
  Strings* positionals_ = nullptr;
};

// Splits a command line at blanks, with a shell's quotes and backslashes and nothing else of it.
Strings CommandWords(const std::string& text);

template <typename Target>
Flags::Setter SetText(Target& target) {
  return [&target](const std::string& text) { target = text; };
}
template <typename Target>
Flags::Setter SetWhole(Target& target, int64_t least, int64_t most = INT32_MAX) {
  return [=, &target](const std::string& text) { target = WholeNumber(text, least, most); };
}
template <typename Target>
Flags::Setter SetNonNegative(Target& target) {
  return [&target](const std::string& text) { target = NonNegativeNumber(text); };
}

}  // namespace shakedown
