#include "tools/cli/flags.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/program_options.hpp>
#include <cmath>
#include <iostream>
#include <map>
#include <set>

#include "base/strings.h"
#include "base/suggestion.h"

namespace shakedown {

namespace po = boost::program_options;

struct Flags::Parser {
  po::options_description all;
  std::set<std::string> lists;

  explicit Parser(const std::vector<Flag>& flags) : all(kHelpWidth) {
    for (auto flag = flags.begin(); flag != flags.end();) {
      const std::string& title = flag->section;
      po::options_description section(title, kHelpWidth, kHelpWidth / 2);
      for (; flag != flags.end() && flag->section == title; ++flag) {
        if (flag->is_list) lists.insert(flag->name());
        if (flag->value_name.empty()) {
          section.add_options()(flag->names.c_str(), flag->help.c_str());
        } else {
          section.add_options()(flag->names.c_str(),
                                po::value<std::string>()->value_name(flag->value_name),
                                flag->help.c_str());
        }
      }
      all.add(section);
    }
  }

  // Leaves out arguments that Boost refuses, so that the others still count.
  std::vector<po::option> Read(const Strings& arguments, Strings& faults) const {
    std::vector<po::option> options;
    for (size_t i = 0; i < arguments.size(); ++i) {
      Strings words = {WithUnderscores(arguments[i])};
      const bool more = i + 1 < arguments.size() && !arguments[i + 1].starts_with("--");
      if (more && TakesValue(words.front())) words.push_back(arguments[++i]);
      try {
        const auto style =
            po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
        for (po::option& option :
             po::command_line_parser(words).options(all).style(style).run().options) {
          // A word with no flag of its own continues a list.
          if (option.string_key.empty() && !options.empty() &&
              lists.contains(options.back().string_key))
            option.string_key = options.back().string_key;
          options.push_back(std::move(option));
        }
      } catch (const po::unknown_option& error) {
        faults.push_back(error.what() + SuggestionFor(words.front()));
      } catch (const po::error& error) {
        faults.emplace_back(error.what());
      }
    }
    return options;
  }

 private:
  static constexpr unsigned kHelpWidth = 100;

  static std::string WithUnderscores(std::string word) {
    if (!word.starts_with("--")) return word;
    const size_t end = std::min(word.find_first_of("= "), word.size());
    std::replace(word.begin() + 2, word.begin() + static_cast<ptrdiff_t>(end), '-', '_');
    return word;
  }

  std::string SuggestionFor(const std::string& word) const {
    Strings names;
    for (const auto& option : all.options()) {
      const auto [first, count] = option->long_names();
      names.insert(names.end(), first, first + count);
    }
    const std::string flag = word.substr(0, word.find('='));
    if (flag == "--lr") return Suggestion("learning_rate", names, "--");
    return Suggestion(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())), names, "--");
  }

  bool TakesValue(const std::string& word) const {
    if (word.size() < 2 || word.front() != '-') return false;
    const po::option_description* option =
        all.find_nothrow(word[1] == '-' ? word.substr(2) : word, false);
    return option != nullptr && option->semantic()->min_tokens() > 0;
  }
};

void Flags::Add(std::string names, std::string value_name, std::string help, Setter set) {
  flags_.push_back(
      {section_, std::move(names), std::move(value_name), std::move(help), std::move(set)});
}

void Flags::AddList(std::string names, std::string value_name, std::string help, Setter add) {
  Add(std::move(names), std::move(value_name), std::move(help), std::move(add));
  flags_.back().is_list = true;
}

void Flags::AddSwitch(std::string names, std::string help, bool& on) {
  Add(std::move(names), "", std::move(help), [&on](const std::string& /*value*/) { on = true; });
}

void Flags::SetPositional(std::string name, std::string& value) {
  positional_name_ = std::move(name);
  positional_ = &value;
}

void Flags::SetPositionals(std::string name, Strings& values) {
  positional_name_ = std::move(name);
  positionals_ = &values;
}

void Flags::Apply(const std::string& name, const std::string& value) {
  if (name.empty() && positionals_ != nullptr) {
    Require(!value.empty(), "a {} is empty", positional_name_);
    return positionals_->push_back(value);
  }
  if (name.empty()) {
    Require(positional_ != nullptr && positional_->empty(), "unexpected argument '{}'", value);
    *positional_ = value;
    return;
  }
  Flag& flag = *std::ranges::find(flags_, name, &Flag::name);
  flag.given = true;
  flag.value = value;
  Within("--" + name, [&] {
    // As an unset shell variable leaves it. It would otherwise pass for the default.
    Require(flag.value_name.empty() || !value.empty(), "its value is empty");
    flag.set(value);
  });
}

bool Flags::Parse(const Strings& arguments) {
  const Parser parser(flags_);
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    std::cout << introduction_ << parser.all;
    return false;
  }
  if (positional_ != nullptr) positional_->clear();
  if (positionals_ != nullptr) positionals_->clear();
  Strings faults;
  for (const po::option& option : parser.Read(arguments, faults)) {
    try {
      Apply(option.string_key, option.value.empty() ? "" : option.value.front());
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
  if ((positional_ != nullptr && positional_->empty()) ||
      (positionals_ != nullptr && positionals_->empty()))
    faults.push_back(positional_name_ + " is missing");
  if (!faults.empty()) throw UsageError(faults.front());
  return true;
}

bool Flags::Given(std::string_view name) const {
  return std::ranges::any_of(flags_,
                             [&](const Flag& flag) { return flag.given && flag.name() == name; });
}

std::string Flags::ValueOf(std::string_view name) const {
  const auto flag = std::ranges::find(flags_, name, &Flag::name);
  return flag == flags_.end() ? "" : flag->value;
}

Strings Flags::GivenIn(std::string_view section) const {
  Strings names;
  for (const Flag& flag : flags_) {
    if (flag.given && flag.section == section) names.push_back("--" + flag.name());
  }
  return names;
}

Strings CommandWords(const std::string& text) {
  Strings words;
  try {
    words = po::split_unix(text);
  } catch (const std::runtime_error& error) {
    Fail(ErrorType::kInvalidArgument, "{}", error.what());
  }
  Require(!words.empty(), "it must be a command");
  return words;
}

}  // namespace shakedown
