#include "engine/grammar/library_calls.h"

#include <cstdint>
#include <ctime>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

// An error may quote a whole schema.
constexpr size_t kMaxMessageBytes = 400;

// Reading the clock is a system call, which most masks never need.
constexpr int kBytesPerClockRead = 64;

struct Call {
  absl::Duration budget;
  absl::Status status;
  int64_t bytes_parsed = 0;
  std::optional<absl::Duration> started;  // In the thread's processor time.
};

thread_local Call* current_call = nullptr;

// "Check failed: (a == b) is false: why" becomes "why".
absl::Status Refusal(std::string_view message) {
  constexpr std::string_view kEndOfCheck = ") is false: ";
  const size_t end = message.find(kEndOfCheck);
  if (message.starts_with("Check failed") && end != std::string_view::npos) {
    message.remove_prefix(end + kEndOfCheck.size());
  }
  return absl::InvalidArgumentError(
      RepairUtf8(absl::StripAsciiWhitespace(message).substr(0, kMaxMessageBytes)));
}

// As in "\-". It stands for itself, which is what the library warns that it will match.
bool IsAboutEscapedPunctuation(std::string_view warning) {
  const size_t backslash = warning.find('\\', warning.find("Escape sequence"));
  return backslash < warning.size() - 1 && !absl::ascii_isalnum(warning[backslash + 1]);
}

void OnWarning(std::string_view warning) {
  if (current_call == nullptr || IsAboutEscapedPunctuation(warning)) return;
  // The rest says what the library would do instead.
  for (const std::string_view rest : {"; ", ". It is ignored", ". The character itself", " and is ignored"}) {
    warning = warning.substr(0, warning.find(rest));
  }
  current_call->status.Update(Refusal(warning));
}

void OnByteParsed() {
  if (current_call == nullptr || ++current_call->bytes_parsed % kBytesPerClockRead != 0) return;
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  const absl::Duration now = absl::DurationFromTimespec(time);
  if (!current_call->started) current_call->started = now;
  if (now - *current_call->started <= current_call->budget) return;
  throw std::runtime_error(absl::StrCat("it is too large or too ambiguous to handle within ",
                                        absl::FormatDuration(current_call->budget)));
}

}  // namespace

absl::Status CallLibrary(absl::Duration budget, absl::FunctionRef<void()> call) {
  Call state{.budget = budget};
  current_call = &state;
  try {
    call();
  } catch (const std::exception& error) {
    state.status = Refusal(error.what());
  }
  current_call = nullptr;
  return state.status;
}

}  // namespace baton

// The hooks of XGRAMMAR_LOG_CUSTOMIZE.
namespace xgrammar {

// NOLINTBEGIN(misc-use-internal-linkage): the library declares them in a header that it does not publish.
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  baton::OnWarning(message);
}
// NOLINTEND(misc-use-internal-linkage)

}  // namespace xgrammar

// The library has no way to interrupt a call, so the linker routes EarleyParser::Advance, which every slow
// path goes through, to this wrapper. A version that renames it fails to link.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)
extern "C" bool __real__ZN8xgrammar12EarleyParser7AdvanceEhb(void* parser, uint8_t byte, bool debug);
extern "C" bool __wrap__ZN8xgrammar12EarleyParser7AdvanceEhb(void* parser, uint8_t byte, bool debug) {
  baton::OnByteParsed();
  return __real__ZN8xgrammar12EarleyParser7AdvanceEhb(parser, byte, debug);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)
