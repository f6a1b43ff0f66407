#include "services/cli/bench_serve/trace.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_serve/trace_formats.h"

namespace baton::bench {
namespace {

constexpr int kMaxTokens = 100'000'000;
constexpr double kMaxTimestamp = 1e19;  // Room for nanoseconds since 1970.

// PowerShell and spreadsheets write UTF-16. All that matters in a trace is ASCII.
std::string FromUtf16(std::string_view text) {
  const size_t low = text.starts_with("\xff\xfe") ? 0 : 1;
  std::string ascii;
  for (size_t i = 2; i + 1 < text.size(); i += 2) {
    ascii += text[i + 1 - low] == 0 && absl::ascii_isascii(text[i + low]) ? text[i + low] : '?';
  }
  return ascii;
}

// With "\n" for every line end, and without the byte-order marks that joined files keep.
std::string Normalise(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return Normalise(FromUtf16(text));
  return absl::StrReplaceAll(text, {{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}, {"\xef\xbb\xbf", ""}});
}

absl::Status Refuse(const TraceField& field, std::string_view rule) {
  return InvalidArgument(field.name, " is '", field.text.substr(0, 60), "' but must be ", rule);
}

bool IsUnset(const TraceField& field) {
  return field.text.empty() || absl::EqualsIgnoreCase(field.text, "null");
}

// No server takes an empty prompt or gives an empty answer, so 0 counts as 1.
absl::StatusOr<int> ReadTokens(const TraceField& field) {
  double value = 0;
  // "2.000" is two thousand in much of the world.
  const bool ambiguous = field.text.size() > 4 && field.text[field.text.size() - 4] == '.';
  if (ambiguous || !absl::SimpleAtod(field.text, &value) || value != std::floor(value) || value < 0 ||
      value > kMaxTokens) {
    return Refuse(field, absl::StrCat("a whole number from 0 to ", kMaxTokens, ", with no separators"));
  }
  return std::max(1, static_cast<int>(value));
}

std::optional<absl::Time> ParseDate(const std::string& text) {
  const std::string spelled = absl::StrReplaceAll(text, {{" UTC", "Z"}, {"T", " "}, {"/", "-"}, {",", "."}});
  // Only a leading year settles the order of day and month.
  if (spelled.find('-') != 4) return std::nullopt;
  for (const char* format : {"%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d %H:%M:%E*S %Ez"}) {
    absl::Time time;
    if (absl::ParseTime(format, spelled, &time, nullptr)) return time;
  }
  return std::nullopt;
}

class RowReader {
 public:
  RowReader(const TraceOptions& options, bool json) : options_(options), json_(json) {}

  absl::Status Add(RawTraceRow raw) {
    TraceRow row{.output_tokens = options_.default_output_tokens, .hash_ids = std::move(raw.hash_ids)};
    ABSL_ASSIGN_OR_RETURN(row.input_tokens, ReadInput(raw.input, std::ssize(row.hash_ids)));
    if (IsUnset(raw.output)) {
      ++trace_.rows_without_output;
    } else {
      ABSL_ASSIGN_OR_RETURN(row.output_tokens, ReadTokens(raw.output));
    }
    if (IsUnset(raw.time)) {
      ++trace_.rows_without_time;
      if (!trace_.rows.empty()) row.seconds = trace_.rows.back().seconds;
    } else {
      ABSL_ASSIGN_OR_RETURN(const double seconds, ReadSeconds(raw.time));
      if (!origin_) origin_ = seconds;
      row.seconds = seconds - *origin_;
    }
    trace_.rows.push_back(std::move(row));
    return absl::OkStatus();
  }

  absl::StatusOr<Trace> Finish() && {
    if (trace_.rows.empty()) return InvalidArgument("it holds no requests");
    std::ranges::stable_sort(trace_.rows, {}, &TraceRow::seconds);
    const double earliest = trace_.rows.front().seconds;
    for (TraceRow& row : trace_.rows) row.seconds -= earliest;
    return std::move(trace_);
  }

 private:
  absl::StatusOr<int> ReadInput(const TraceField& field, int64_t blocks) const {
    if (IsUnset(field)) {
      if (blocks == 0) return InvalidArgument(field.name, " is missing; give the prompt's length in tokens");
      return static_cast<int>(std::min<int64_t>(blocks * options_.block_tokens, kMaxTokens));
    }
    ABSL_ASSIGN_OR_RETURN(const int tokens, ReadTokens(field));
    if (blocks > CeilDiv<int64_t>(tokens, options_.block_tokens) + 1) {
      return InvalidArgument(blocks, " hash_ids are too many for ", WithCommas(tokens),
                             " tokens in blocks of ", options_.block_tokens,
                             "; give the trace's block size with --timed-trace-chunk-hash-size");
    }
    return tokens;
  }

  absl::StatusOr<double> ReadSeconds(const TraceField& field) {
    double number = 0;
    const bool is_number = absl::SimpleAtod(field.text, &number) && std::abs(number) < kMaxTimestamp;
    const std::optional<absl::Time> date = is_number ? std::nullopt : ParseDate(field.text);
    if (!is_number && !date) return Refuse(field, "a number, or a time such as 2023-11-16 18:15:46.68");
    if (origin_ && has_dates_ == is_number) {
      return Refuse(field, has_dates_ ? "a date and time, like those above" : "a number, like those above");
    }
    has_dates_ = !is_number;
    if (is_number) return number * options_.unit_seconds.value_or(json_ ? 1e-3 : 1);
    return absl::ToDoubleSeconds(*date - absl::UnixEpoch()) * options_.unit_seconds.value_or(1);
  }

  const TraceOptions& options_;
  const bool json_;
  Trace trace_;
  std::optional<double> origin_;
  bool has_dates_ = false;
};

}  // namespace

absl::StatusOr<Trace> ParseTrace(std::string_view text, const TraceOptions& options) {
  const std::string normalised = Normalise(text);
  const std::vector<std::string_view> lines = absl::StrSplit(normalised, '\n');
  const bool json = absl::StripLeadingAsciiWhitespace(normalised).starts_with('{');
  ABSL_ASSIGN_OR_RETURN(std::vector<RawTraceRow> rows, json ? ReadJsonRows(lines) : ReadCsvRows(lines));
  RowReader reader(options, json);
  for (RawTraceRow& row : rows) {
    const size_t line = row.line;
    ABSL_RETURN_IF_ERROR(WithContext(reader.Add(std::move(row)), absl::StrCat("line ", line)));
  }
  return std::move(reader).Finish();
}

}  // namespace baton::bench
