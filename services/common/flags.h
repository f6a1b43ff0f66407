// Command-line flags, declared as data so that one program can accept another's and pass them on.
//
//   FlagSet flags("baton-router", "Serves the API.");
//   flags.Add("--port", &options.port, "HTTP port").Range(0, 65535);
//   flags.ParseOrExit(argc, argv);
//
// Underscores may stand for dashes, "--name=value" works, and of a repeated flag the last one counts. A
// number may end in k or m for thousands or millions, and in K or M for the powers of two.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton {

// The variable that a flag sets. What it holds beforehand is the default. A bool is a switch, with a "--no-"
// form. A list takes commas, and grows when the flag is repeated.
using FlagTarget =
    std::variant<bool*, int*, double*, std::string*, std::optional<int>*, std::optional<double>*,
                 std::optional<std::string>*, std::vector<std::string>*>;

class Flag {
 public:
  Flag& Required();
  // Another name, such as "-i".
  Flag& Short(std::string name);
  // Inclusive.
  Flag& Range(double min, double max);
  Flag& AtLeast(double min);
  Flag& OneOf(std::vector<std::string> values);
  // For a list whose values may hold commas: each argument is one value.
  Flag& Verbatim();
  // Runs on the flag's text once the target is set. The error's message completes "--name is 'text' but ...".
  Flag& Check(std::function<absl::Status(std::string_view text)> check);

 private:
  friend class FlagSet;
  friend class FlagParser;

  absl::Status Set(const std::string& text);

  std::string name_;
  std::string short_name_;
  std::string help_;
  std::string section_;
  std::optional<FlagTarget> target_;  // Unset for a refused flag, whose help is the reason.
  bool required_ = false;
  bool verbatim_ = false;
  std::vector<std::string> allowed_;
  std::vector<std::function<absl::Status(std::string_view)>> checks_;
  std::vector<std::string> given_;
};

class FlagSet {
 public:
  FlagSet() = default;
  FlagSet(std::string program, std::string description);

  // The heading, in --help, of the flags that are added or included from now on.
  void Section(std::string title);

  // A name with no leading dashes, such as "MODEL", is a positional argument. `target` must outlive the set.
  Flag& Add(std::string name, FlagTarget target, std::string help);
  // A flag that users may know from elsewhere, and that fails with `reason` rather than as unknown.
  void Refuse(std::string name, std::string reason);

  // Also accepts the flags of `other`, apart from those in `except`. Parsing this set then checks them, sets
  // their targets and shows in `other.GivenArguments()`. A name that several sets have sets them all.
  void Include(const FlagSet& other, const std::vector<std::string>& except = {});
  // The flags that were given, positionals aside, as arguments for the program that owns this set.
  std::vector<std::string> GivenArguments() const;
  bool WasGiven(std::string_view name) const;

  // `arguments` leaves out the program's name. The result is the text to print if --help or --version was
  // given.
  absl::StatusOr<std::optional<std::string>> Parse(std::span<const std::string> arguments);
  // Skips argv[0]. Exits with 0 after --help or --version, and with 2 after an error.
  void ParseOrExit(int argc, const char* const* argv);

 private:
  std::string program_;
  std::string description_;
  std::string section_ = "Options";
  std::vector<std::shared_ptr<Flag>> flags_;
};

}  // namespace baton
