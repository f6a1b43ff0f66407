#include "engine/text/jinja/pretty_printing.h"

#include <utility>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

constexpr int64_t kWidth = 80;

int64_t Width(std::string_view text) { return static_cast<int64_t>(CountCharacters(text)); }
std::string Quoted(std::string_view text) { return ToRepr(Value::String(text)); }

Value WithSortedKeys(const Value& value) {
  if (value.is_list_or_tuple()) {
    std::vector<Value> items;
    for (const Value& item : value.items()) items.push_back(WithSortedKeys(item));
    return Value::Sequence(value.kind(), std::move(items));
  }
  if (!value.is_dict()) return value;
  // Keys that cannot be compared go by their kind.
  std::vector<Value> keys;
  for (const auto& [key, unused] : value.entries()) {
    keys.push_back(
        Value::Tuple({Value::Int(static_cast<int>(key.is_number() ? Kind::kInt : key.kind())), key}));
  }
  std::vector<Entry> entries;
  for (const size_t i : SortedOrder(keys, /*reverse=*/false)) {
    entries.push_back({value.entries()[i].key, WithSortedKeys(value.entries()[i].value)});
  }
  return Value::Dict(std::move(entries));
}

// Cuts a text at line ends, and then after spaces, into pieces whose reprs fit `width`. The last has
// `allowance` less.
std::vector<std::string_view> CutText(std::string_view text, int64_t width, int64_t allowance) {
  std::vector<std::string_view> pieces;
  const char* const end = text.data() + text.size();
  const auto fits = [&](std::string_view piece) {
    return Width(Quoted(piece)) <= width - (piece.data() + piece.size() == end ? allowance : 0);
  };
  for (std::string_view line : SplitLines(text, /*keep_ends=*/true)) {
    size_t kept = fits(line) ? line.size() : 0;
    for (std::string_view rest = line.substr(kept); !rest.empty(); kept = line.size() - rest.size()) {
      PopRun(rest, IsSpace, false);
      PopRun(rest, IsSpace, true);
      if (kept == 0 || fits(line.substr(0, line.size() - rest.size()))) continue;
      pieces.push_back(line.substr(0, kept));
      line.remove_prefix(kept);
    }
    pieces.push_back(line);
  }
  return pieces;
}

// A value starts at column `indent`, and `allowance` characters will follow it on its last line.
class PrettyPrinter {
 public:
  std::string Take() { return out_.Take(); }

  void Write(const Value& value, int64_t indent, int64_t allowance) {
    const std::string repr = ToRepr(value);
    const bool too_long = Width(repr) > kWidth - indent - allowance;
    if (too_long && value.is_dict()) return WriteDict(value, indent + 1, allowance + 1);
    if (too_long && value.is_list_or_tuple()) return WriteSequence(value, indent + 1, allowance);
    if (too_long && value.is_string() && !value.is_markup())
      return WriteText(value.text(), indent, allowance);
    out_ << repr;
  }

 private:
  void BreakLine(std::string_view ending, int64_t indent) { (out_ << ending).Repeat(" ", indent); }

  void WriteDict(const Value& dict, int64_t indent, int64_t allowance) {
    out_ << "{";
    for (const Entry& entry : dict.entries()) {
      const bool is_last = &entry == &dict.entries().back();
      const std::string key = ToRepr(entry.key) + ": ";
      out_ << key;
      Write(entry.value, indent + Width(key), is_last ? allowance : 1);
      if (!is_last) BreakLine(",\n", indent);
    }
    out_ << "}";
  }

  void WriteSequence(const Value& sequence, int64_t indent, int64_t allowance) {
    const bool is_list = sequence.kind() == Kind::kList;
    const std::string_view closing = is_list ? "]" : sequence.items().size() == 1 ? ",)" : ")";
    out_ << (is_list ? "[" : "(");
    for (const Value& item : sequence.items()) {
      const bool is_last = &item == &sequence.items().back();
      Write(item, indent, is_last ? allowance + Width(closing) : 1);
      if (!is_last) BreakLine(",\n", indent);
    }
    out_ << closing;
  }

  // Adjacent literals, which need parentheses if nothing encloses them.
  void WriteText(std::string_view text, int64_t indent, int64_t allowance) {
    const int64_t parenthesis = indent == 0 ? 1 : 0;
    const auto pieces = CutText(text, kWidth - indent - parenthesis, allowance + parenthesis);
    if (pieces.size() <= 1) {
      out_ << Quoted(text);
      return;
    }
    out_.Repeat("(", parenthesis);
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (i > 0) BreakLine("\n", indent + parenthesis);
      out_ << Quoted(pieces[i]);
    }
    out_.Repeat(")", parenthesis);
  }

  TextBuilder out_;
};

}  // namespace

std::string PrettyPrint(const Value& value) {
  PrettyPrinter printer;
  printer.Write(WithSortedKeys(value), /*indent=*/0, /*allowance=*/0);
  return printer.Take();
}

}  // namespace baton::jinja
