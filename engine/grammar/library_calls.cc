#include "engine/grammar/library_calls.h"

#include <cstdint>
#include <ctime>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

// An error may quote a whole schema.
constexpr size_t kMaxMessageBytes = 400;

// Reading the clock is a system call.
constexpr int kBytesPerClockRead = 256;

absl::Duration ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

constexpr const char* kOutOfTime = "it is too large or too ambiguous to handle in time";

struct Call {
  absl::Duration deadline;  // In ThreadTime.
  absl::Status status;
  int64_t bytes_parsed = 0;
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
  if (ThreadTime() > current_call->deadline) throw std::runtime_error(kOutOfTime);
}

}  // namespace

absl::Status CallLibrary(absl::Duration& allowance, absl::FunctionRef<void()> call) {
  Call state{.deadline = ThreadTime() + allowance};
  current_call = &state;
  try {
    call();
  } catch (const std::exception& error) {
    state.status = Refusal(error.what());
  }
  current_call = nullptr;
  allowance = state.deadline - ThreadTime();
  if (allowance < absl::ZeroDuration()) state.status.Update(Refusal(kOutOfTime));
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
