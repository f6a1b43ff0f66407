#include "engine/text/jinja/value.h"

#include <algorithm>
#include <utility>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

// What a shared block costs beyond its payload, roughly.
constexpr size_t kBlockBytes = 96;

struct Text {
  explicit Text(std::string value) : text(std::move(value)), allocation(kBlockBytes + text.size()) {}

  std::string text;
  Allocation allocation;
};

template <typename T>
struct Array {
  explicit Array(std::vector<T> values)
      : elements(std::move(values)), allocation(kBlockBytes + elements.size() * sizeof(T)) {
    Budget::CheckItems(elements.size());
    Budget::Spend(elements.size());
  }

  std::vector<T> elements;
  Allocation allocation;
  // Changes only in a generator, which is never shared between threads.
  mutable size_t consumed = 0;
};

struct BoundMethod {
  const Builtin* method;
  Value receiver;
};

bool EqualDicts(const Value& a, const Value& b) {
  if (a.entries().size() != b.entries().size()) return false;
  return std::ranges::all_of(a.entries(), [&](const Entry& entry) {
    const Value* other = b.Find(entry.key);
    return other != nullptr && Equal(entry.value, *other);
  });
}

}  // namespace

// Out of line: these are in nearly every function, and inlining them slows the build for little gain.
Value::Value() = default;
Value::Value(const Value&) = default;
Value& Value::operator=(const Value& other) { return *this = Value(other); }
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value::Value(Kind kind, std::shared_ptr<const void> contents, int inner_depth)
    : kind_(kind), depth_(inner_depth + 1), contents_(std::move(contents)) {
  if (depth_ > kMaxValueDepth) Fail("a value is nested more than ", kMaxValueDepth, " levels deep");
}

Value Value::Undefined(const Value& name) {
  return {Kind::kUndefined, name.is_string() ? name.contents_ : nullptr};
}

Value Value::Undefined() { return {Kind::kUndefined, nullptr}; }

Value Value::Bool(bool value) {
  Value result = Int(value ? 1 : 0);
  result.kind_ = Kind::kBool;
  return result;
}

Value Value::Int(int64_t value) {
  Value result;
  result.kind_ = Kind::kInt;
  result.integer_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result;
  result.kind_ = Kind::kFloat;
  result.float_ = value;
  return result;
}

Value Value::String(std::string text) { return {Kind::kString, std::make_shared<Text>(std::move(text))}; }
Value Value::String(std::string_view text) { return String(std::string(text)); }
Value Value::String(const char* text) { return String(std::string(text)); }

Value Value::As(Flavor flavor) const {
  Value result = *this;
  result.flavor_ = flavor;
  return result;
}

Value Value::Sequence(Kind kind, std::vector<Value> items) {
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  return {kind, std::make_shared<Array<Value>>(std::move(items)), depth};
}

Value Value::List(std::vector<Value> items) { return Sequence(Kind::kList, std::move(items)); }
Value Value::Tuple(std::vector<Value> items) { return Sequence(Kind::kTuple, std::move(items)); }

Value Value::Dict(std::vector<Entry> entries) {
  int depth = 0;
  for (const Entry& entry : entries) depth = std::max({depth, entry.key.depth_, entry.value.depth_});
  return {Kind::kDict, std::make_shared<Array<Entry>>(std::move(entries)), depth};
}

Value Value::Method(const Builtin& method, Value receiver) {
  const int depth = receiver.depth_;
  return {Kind::kMethod, std::make_shared<BoundMethod>(BoundMethod{&method, std::move(receiver)}), depth};
}

template <typename T>
const T& Value::Contents(bool has_kind, std::string_view expected) const {
  if (!has_kind) Fail("expected ", expected, " but got ", Describe());
  return *static_cast<const T*>(contents_.get());
}

int64_t Value::integer() const {
  if (!is_integral()) Fail("expected an integer but got ", Describe());
  return integer_;
}

double Value::number() const {
  if (!is_number()) Fail("expected a number but got ", Describe());
  return kind_ == Kind::kFloat ? float_ : static_cast<double>(integer_);
}

std::string_view Value::text() const { return Contents<Text>(is_string(), "a string").text; }

std::optional<std::string_view> Value::text_or_none() const {
  if (is_none()) return std::nullopt;
  return text();
}

std::span<const Value> Value::items() const {
  const auto& array = Contents<Array<Value>>(has_items(), "a list");
  return std::span(array.elements).subspan(array.consumed);
}

std::span<const Entry> Value::entries() const { return Contents<Array<Entry>>(is_dict(), "a dict").elements; }

const Builtin& Value::method() const {
  return *Contents<BoundMethod>(kind_ == Kind::kMethod, "a method").method;
}

const Value& Value::receiver() const {
  return Contents<BoundMethod>(kind_ == Kind::kMethod, "a method").receiver;
}

Object& Value::object() const {
  Object* object = Contents<Object*>(kind_ == Kind::kObject, "a namespace, a macro or a function");
  if (object == nullptr) Fail("a macro or `loop` is used after the block that defined it has ended");
  return *object;
}

void Value::Consume(size_t count) const {
  if (kind_ != Kind::kGenerator) return;
  Contents<Array<Value>>(true, "a generator").consumed += std::min(count, items().size());
}

const Value* Value::Find(const Value& key) const { return FindEntry(entries(), key); }

bool Value::IsSameAs(const Value& other) const {
  if (kind_ != other.kind_) return false;
  return has_items() || is_dict() ? contents_ == other.contents_ : Equal(*this, other);
}

bool Value::IsTrue() const {
  if (is_undefined() || is_none()) return false;
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_dict()) return !entries().empty();
  return !has_items() || kind_ == Kind::kGenerator || !items().empty();
}

std::string Value::Describe() const {
  switch (kind_) {
    case Kind::kUndefined:
      if (contents_ == nullptr) return "an undefined value";
      return absl::StrCat("the undefined '", FirstCharacters(Contents<Text>(true, "a name").text, 80), "'");
    case Kind::kNone:
      return "none";
    case Kind::kBool:
      return "a boolean";
    case Kind::kInt:
      return "an integer";
    case Kind::kFloat:
      return "a float";
    case Kind::kString:
      return "a string";
    case Kind::kList:
      return "a list";
    case Kind::kTuple:
      return "a tuple";
    case Kind::kView:
      return "a view of a dict";
    case Kind::kGenerator:
      return "a generator";
    case Kind::kDict:
      return "a dict";
    case Kind::kMethod:
      return "a method";
    case Kind::kObject:
      break;
  }
  return absl::StrCat("a ", object().type_name());
}

const Value& Value::Defined() const {
  if (is_undefined()) Fail("cannot use ", Describe());
  return *this;
}

void CheckKey(const Value& key) {
  if (key.kind() == Kind::kList || key.is_dict()) Fail(key.Describe(), " cannot be a dict's key");
}

const Value* FindEntry(std::span<const Entry> entries, const Value& key) {
  for (const Entry& entry : entries) {
    if (Equal(entry.key, key)) return &entry.value;
  }
  return nullptr;
}

void SetEntry(std::vector<Entry>& entries, const Value& key, Value value) {
  CheckKey(key);
  for (Entry& entry : entries) {
    if (!Equal(entry.key, key)) continue;
    entry.value = std::move(value);
    return;
  }
  entries.push_back({key, std::move(value)});
}

bool Equal(const Value& a, const Value& b) {
  if (a.is_string() && b.is_string()) {
    Budget::SpendOnCopy(a.text().size() == b.text().size() ? a.text().size() : 0);
    return a.text() == b.text();
  }
  Budget::Spend();
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.has_items()) return std::ranges::equal(a.items(), b.items(), Equal);
  if (a.is_dict()) return EqualDicts(a, b);
  if (a.kind() == Kind::kMethod) return &a.method() == &b.method() && Equal(a.receiver(), b.receiver());
  return a.kind() != Kind::kObject || &a.object() == &b.object();
}

Object::Object() : self_(std::make_shared<Object*>(this)) {}
Object::~Object() { *self_ = nullptr; }

size_t Object::Length() { Fail("a ", type_name(), " has no length"); }

Value Object::GetAttribute(const Value& name) { return Value::Undefined(name); }

void Object::SetAttribute(const Value& name, const Value& /*value*/) {
  Fail("cannot set '", name.text(), "' on a ", type_name(), "; only a namespace can change");
}

Value Object::Call(const Arguments& /*arguments*/) { Fail("cannot call a ", type_name()); }

}  // namespace baton::jinja
