#include "services/common/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "services/common/process.h"

namespace baton {
namespace {

using List = std::vector<std::string>;

bool IsPositional(std::string_view name) { return !name.starts_with('-'); }
std::string Negated(std::string_view name) { return absl::StrCat("--no-", name.substr(2)); }

std::optional<double> ParseNumber(std::string_view text) {
  constexpr std::string_view kSuffixes = "kKmM";
  constexpr double kScales[] = {1e3, 1 << 10, 1e6, 1 << 20};
  const size_t suffix = text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
  if (suffix != std::string_view::npos) text.remove_suffix(1);
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) return std::nullopt;
  return suffix == std::string_view::npos ? value : std::round(value * kScales[suffix]);
}

// One overload of Store, Show and TypeName for each kind of target.

absl::Status Store(const std::string& text, bool& value) {
  return absl::SimpleAtob(text, &value) ? absl::OkStatus() : InvalidArgument("must be true or false");
}

absl::Status Store(const std::string& text, double& value) {
  const std::optional<double> number = ParseNumber(text);
  if (!number) return InvalidArgument("must be a number");
  value = *number;
  return absl::OkStatus();
}

absl::Status Store(const std::string& text, int& value) {
  const std::optional<double> number = ParseNumber(text);
  if (!number || *number != std::floor(*number)) return InvalidArgument("must be a whole number");
  if (std::abs(*number) > INT_MAX) return InvalidArgument("must be no further from 0 than ", INT_MAX);
  value = static_cast<int>(*number);
  return absl::OkStatus();
}

absl::Status Store(const std::string& text, std::string& value) {
  value = text;
  return absl::OkStatus();
}

absl::Status Store(const std::string& text, List& values) {
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    values.emplace_back(absl::StripAsciiWhitespace(item));
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status Store(const std::string& text, std::optional<T>& value) {
  return Store(text, value.emplace());
}

std::string Show(bool value) { return value ? "on" : ""; }
std::string Show(int value) { return absl::StrCat(value); }
std::string Show(double value) { return absl::StrFormat("%.12g", value); }
std::string Show(const std::string& value) { return value; }
std::string Show(const List& values) { return absl::StrJoin(values, ","); }
template <typename T>
std::string Show(const std::optional<T>& value) {
  return value ? Show(*value) : "";
}

const char* TypeName(const bool* /*target*/) { return ""; }
const char* TypeName(const int* /*target*/) { return "N"; }
const char* TypeName(const double* /*target*/) { return "X"; }
const char* TypeName(const std::string* /*target*/) { return "TEXT"; }
const char* TypeName(const List* /*target*/) { return "A,B"; }
template <typename T>
const char* TypeName(const std::optional<T>* /*target*/) {
  return TypeName(static_cast<const T*>(nullptr));
}

template <typename T>
bool Holds(const std::optional<FlagTarget>& target) {
  return target && std::holds_alternative<T*>(*target);
}

}  // namespace

Flag& Flag::Required() {
  required_ = true;
  return *this;
}

Flag& Flag::Short(std::string name) {
  short_name_ = std::move(name);
  return *this;
}

Flag& Flag::Range(double min, double max) {
  return Check([min, max](std::string_view text) {
    const std::optional<double> value = ParseNumber(text);
    if (value && *value >= min && *value <= max) return absl::OkStatus();
    if (std::isinf(max)) return InvalidArgument("must be at least ", Show(min));
    return InvalidArgument("must be between ", Show(min), " and ", Show(max));
  });
}

Flag& Flag::AtLeast(double min) { return Range(min, INFINITY); }

Flag& Flag::OneOf(std::vector<std::string> values) {
  allowed_ = std::move(values);
  return *this;
}

Flag& Flag::Verbatim() {
  verbatim_ = true;
  return *this;
}

Flag& Flag::Check(std::function<absl::Status(std::string_view)> check) {
  checks_.push_back(std::move(check));
  return *this;
}

absl::Status Flag::Set(const std::string& text) {
  if (!target_) return absl::OkStatus();
  if (Holds<List>(target_) && given_.empty()) std::get<List*>(*target_)->clear();
  given_.push_back(text);

  absl::Status status = verbatim_ ? Store(text, std::get<List*>(*target_)->emplace_back())
                                  : std::visit([&](auto* target) { return Store(text, *target); }, *target_);
  if (required_ && text.empty()) status.Update(InvalidArgument("must not be empty"));
  if (!allowed_.empty() && std::ranges::find(allowed_, text) == allowed_.end()) {
    status.Update(InvalidArgument("must be ", absl::StrJoin(allowed_, " or ")));
  }
  for (const auto& check : checks_) {
    if (status.ok()) status = check(text);
  }
  return status.ok() ? status : InvalidArgument(name_, " is '", text, "' but ", status.message());
}

// One parse. CLI11 splits the arguments and lays out the help; values and their errors are the flags' own.
class FlagParser {
 public:
  FlagParser(const std::string& program, const std::string& description,
             const std::vector<std::shared_ptr<Flag>>& flags)
      : flags_(flags), app_(description, program) {
    app_.allow_extras();
    app_.get_formatter()->column_width(40);
    app_.get_formatter()->right_column_width(70);
    app_.set_help_flag("-h,--help", "Print this help")->group("Options");
    app_.set_version_flag("--version", absl::StrCat(program, " ", Version()), "Print the version")
        ->group("Options");
    for (const auto& flag : flags) {
      if (Find(flag->name_) == flag.get() && flag->target_)
        options_[flag->name_] = Declare(*flag, *flag->target_);
    }
  }

  absl::StatusOr<std::optional<std::string>> Parse(std::span<const std::string> arguments) {
    ABSL_ASSIGN_OR_RETURN(List normalised, Normalise(arguments));
    std::ranges::reverse(normalised);  // As CLI11 wants them.
    try {
      app_.parse(normalised);
    } catch (const CLI::CallForHelp&) {
      return app_.help();
    } catch (const CLI::CallForVersion& version) {
      return absl::StrCat(version.what(), "\n");
    } catch (const CLI::Error& error) {
      return InvalidArgument(error.what());
    }
    for (const std::string& extra : app_.remaining()) {
      if (extra == "--") continue;
      return InvalidArgument(extra.starts_with('-') ? "unknown flag '" : "unexpected argument '", extra, "'");
    }
    ABSL_RETURN_IF_ERROR(SetTargets());
    return std::nullopt;
  }

 private:
  // Of flags that share a name, the first gives the help and the kind.
  const Flag* Find(std::string_view name) const {
    for (const auto& flag : flags_) {
      if (flag->name_ == name || (!name.empty() && flag->short_name_ == name)) return flag.get();
    }
    return nullptr;
  }

  CLI::Option* Declare(const Flag& flag, const FlagTarget& target) {
    const std::string initial = std::visit([](const auto* value) { return Show(*value); }, target);
    std::string help = flag.help_;
    if (Holds<bool>(flag.target_)) {
      if (!initial.empty()) absl::StrAppend(&help, " (on unless ", Negated(flag.name_), ")");
      return app_.add_flag(flag.name_)->description(help)->group(flag.section_);
    }
    if (!flag.allowed_.empty()) absl::StrAppend(&help, ": ", absl::StrJoin(flag.allowed_, ", "));
    if (flag.required_) help += " (required)";
    if (!flag.required_ && !initial.empty()) absl::StrAppend(&help, " (default ", initial, ")");
    const std::string names = flag.short_name_.empty() ? flag.name_ : flag.short_name_ + "," + flag.name_;
    CLI::Option* option = app_.add_option(names)->description(help);
    if (IsPositional(flag.name_)) {
      return Holds<List>(flag.target_) ? option->take_all()->allow_extra_args() : option;
    }
    const char* type = std::visit([](const auto* value) { return TypeName(value); }, target);
    return option->take_all()->group(flag.section_)->option_text(flag.verbatim_ ? "A B" : type);
  }

  // Spells each flag as it was declared, turns "--no-x" into "--x=false", and gives a value its own argument.
  absl::StatusOr<List> Normalise(std::span<const std::string> arguments) const {
    List result;
    bool awaits_positional =
        std::ranges::any_of(flags_, [](const auto& flag) { return IsPositional(flag->name_); });
    for (auto next = arguments.begin(); next != arguments.end();) {
      if (*next == "--") {
        result.insert(result.end(), next, arguments.end());
        break;
      }
      const std::string& argument = *next++;
      const size_t equals = argument.find('=');
      const bool has_value = equals != std::string::npos;
      std::string name = argument.substr(0, equals);
      std::ranges::replace(name, '_', '-');
      const Flag* flag = name.starts_with('-') ? Find(name) : nullptr;
      const Flag* negated = name.starts_with("--no-") && !has_value ? Find("--" + name.substr(5)) : nullptr;

      if (flag == nullptr) {
        awaits_positional &= !IsPositional(argument);
        result.push_back(negated && Holds<bool>(negated->target_) ? negated->name_ + "=false" : argument);
      } else if (!flag->target_) {
        return InvalidArgument(name, " is not supported: ", flag->help_);
      } else if (Holds<bool>(flag->target_)) {
        result.push_back(has_value ? name + argument.substr(equals) : name);
      } else if (has_value) {
        result.insert(result.end(), {name, argument.substr(equals + 1)});
      } else if (next == arguments.end() || (!IsPositional(*next) && Find(*next) != nullptr)) {
        return InvalidArgument(name, " needs a value");
      } else {
        // As in vLLM, a list goes on to the next flag; but it never swallows a positional argument.
        do {
          result.insert(result.end(), {name, *next++});
        } while (Holds<List>(flag->target_) && !awaits_positional && next != arguments.end() &&
                 IsPositional(*next));
      }
    }
    return result;
  }

  absl::Status SetTargets() {
    for (const auto& flag : flags_) {
      const auto option = options_.find(flag->name_);
      if (option == options_.end()) continue;
      for (const std::string& text : option->second->results()) ABSL_RETURN_IF_ERROR(flag->Set(text));
    }
    for (const auto& flag : flags_) {
      if (flag->required_ && flag->given_.empty()) return InvalidArgument(flag->name_, " is required");
    }
    return absl::OkStatus();
  }

  const std::vector<std::shared_ptr<Flag>>& flags_;
  CLI::App app_;
  std::map<std::string, CLI::Option*> options_;
};

FlagSet::FlagSet(std::string program, std::string description)
    : program_(std::move(program)), description_(std::move(description)) {}

void FlagSet::Section(std::string title) { section_ = std::move(title); }

Flag& FlagSet::Add(std::string name, FlagTarget target, std::string help) {
  Flag& flag = *flags_.emplace_back(std::make_shared<Flag>());
  flag.name_ = std::move(name);
  flag.help_ = std::move(help);
  flag.section_ = section_;
  flag.target_ = target;
  return flag;
}

void FlagSet::Refuse(std::string name, std::string reason) {
  Add(std::move(name), {}, std::move(reason)).target_.reset();
}

void FlagSet::Include(const FlagSet& other, const std::vector<std::string>& except) {
  for (const auto& flag : other.flags_) {
    if (std::ranges::find(except, flag->name_) != except.end()) continue;
    flag->section_ = section_;
    flags_.push_back(flag);
  }
}

std::vector<std::string> FlagSet::GivenArguments() const {
  List arguments;
  for (const auto& flag : flags_) {
    if (flag->given_.empty() || IsPositional(flag->name_) || !flag->target_) continue;
    if (bool* const* on = std::get_if<bool*>(&*flag->target_)) {
      arguments.push_back(**on ? flag->name_ : Negated(flag->name_));
      continue;
    }
    for (const std::string& text : flag->given_) arguments.insert(arguments.end(), {flag->name_, text});
  }
  return arguments;
}

bool FlagSet::WasGiven(std::string_view name) const {
  return std::ranges::any_of(flags_,
                             [&](const auto& flag) { return flag->name_ == name && !flag->given_.empty(); });
}

absl::StatusOr<std::optional<std::string>> FlagSet::Parse(std::span<const std::string> arguments) {
  return FlagParser(program_, description_, flags_).Parse(arguments);
}

void FlagSet::ParseOrExit(int argc, const char* const* argv) {
  const absl::StatusOr<std::optional<std::string>> result =
      Parse(List(argv + std::min(argc, 1), argv + argc));
  if (!result.ok()) {
    absl::FPrintF(stderr, "%s: %s (see %s --help)\n", program_, result.status().message(), program_);
    std::exit(2);
  }
  if (const std::optional<std::string>& text = *result) {
    std::fputs(text->c_str(), stdout);
    std::exit(0);
  }
}

}  // namespace baton
