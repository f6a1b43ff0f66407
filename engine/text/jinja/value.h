// The values that a template computes with. They follow Python's, and apart from an Object they are
// immutable, so a copy shares its contents.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton::jinja {

class Object;
struct Arguments;
struct Builtin;
struct Entry;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kView,       // What dict.items() gives: it has a length, but no subscripts.
  kGenerator,  // What `map` and `select` give: it is always true, has no length, and can be read once.
  kDict,
  kMethod,  // Such as "text".split, before it is called.
  kObject,
};

// Marks a value that Python has a subclass for.
enum class Flavor : uint8_t {
  kPlain,
  kMarkup,  // A string from `safe`. A plain string that is added to it is escaped as HTML.
  kGroup,   // A tuple from `groupby`, whose items are also `grouper` and `list`.
  kKeys,    // The views of a dict, which print differently.
  kValues,
  kItems,
};

class Value {
 public:
  Value();  // None.
  Value(const Value&);
  Value(Value&&) noexcept = default;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // `name` is the variable or key that was missing, for error messages.
  static Value Undefined(const Value& name);
  static Value Undefined();
  static Value Bool(bool value);
  static Value Int(int64_t value);
  static Value Size(size_t value) { return Int(static_cast<int64_t>(value)); }
  static Value Float(double value);
  static Value String(std::string text);
  static Value String(std::string_view text);
  static Value String(const char* text);
  // `kind` is kList, kTuple, kView or kGenerator.
  static Value Sequence(Kind kind, std::vector<Value> items);
  static Value List(std::vector<Value> items);
  static Value Tuple(std::vector<Value> items);
  // The keys must differ; see SetEntry.
  static Value Dict(std::vector<Entry> entries);
  static Value Method(const Builtin& method, Value receiver);

  // The same contents with another flavor.
  Value As(Flavor flavor) const;

  Flavor flavor() const { return flavor_; }
  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::kUndefined; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInt; }
  bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_markup() const { return flavor_ == Flavor::kMarkup; }
  bool is_list_or_tuple() const { return kind_ == Kind::kList || kind_ == Kind::kTuple; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_dict() const { return kind_ == Kind::kDict; }

  // Each of these fails, with a message for the user, on a value of another kind.
  int64_t integer() const;
  double number() const;
  std::string_view text() const;
  std::optional<std::string_view> text_or_none() const;
  std::span<const Value> items() const;  // Of a generator, those not yet consumed.
  std::span<const Entry> entries() const;
  const Builtin& method() const;
  const Value& receiver() const;
  Object& object() const;

  // Advances a generator; does nothing to any other value.
  void Consume(size_t count) const;

  // A dict's value for `key`, or null.
  const Value* Find(const Value& key) const;

  // Python's `is`, except that equal numbers and equal strings are always the same.
  bool IsSameAs(const Value& other) const;
  bool IsTrue() const;
  // "a string", "none": what an error message calls this value.
  std::string Describe() const;
  // Fails if the value is undefined.
  const Value& Defined() const;

 private:
  friend class Object;

  Value(Kind kind, std::shared_ptr<const void> contents, int inner_depth = -1);

  template <typename T>
  const T& Contents(bool has_kind, std::string_view expected) const;

  Kind kind_ = Kind::kNone;
  Flavor flavor_ = Flavor::kPlain;
  int depth_ = 0;  // Bounded, because destroying a value recurses.
  union {
    int64_t integer_ = 0;
    double float_;
  };
  std::shared_ptr<const void> contents_;
};

struct Entry {
  Value key;
  Value value;
};

// Fails on what Python cannot hash.
void CheckKey(const Value& key);
const Value* FindEntry(std::span<const Entry> entries, const Value& key);
// A repeated key keeps its first place and its last value.
void SetEntry(std::vector<Entry>& entries, const Value& key, Value value);

// Python's ==.
bool Equal(const Value& a, const Value& b);

// Something with identity or state: a namespace, a macro, a function or `loop`. Values refer to an object but
// do not own it, so no template can build a cycle that leaks. Using one that has been destroyed is an error.
class Object {
 public:
  Object();
  virtual ~Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  Value Reference() const { return {Kind::kObject, self_}; }

  virtual std::string_view type_name() const = 0;
  virtual bool is_callable() const { return false; }
  virtual size_t Length();
  virtual Value GetAttribute(const Value& name);
  virtual void SetAttribute(const Value& name, const Value& value);
  virtual Value Call(const Arguments& arguments);

 private:
  std::shared_ptr<Object*> self_;
};

}  // namespace baton::jinja
