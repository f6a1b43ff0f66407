#include "engine/ranks/messages.h"

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>

namespace baton::ranks {
namespace {

template <typename T, typename Kind>
concept Is = std::is_same_v<std::remove_const_t<T>, Kind>;

// Whether any bytes are a value of it.
template <typename T>
constexpr bool kIsPlain = std::is_trivially_copyable_v<T> && !Is<T, bool> && !Is<T, Span>;

// Of the other structs.
auto Fields(Is<Span> auto& m) {
  return std::tie(m.first_row, m.num_rows, m.first_position, m.is_prompt, m.adapter);
}
auto Fields(Is<Gathered> auto& m) { return std::tie(m.parts); }
auto Fields(Is<Farewell> auto& m) { return std::tie(m.error); }
auto Fields(Is<BlockTables> auto& m) { return std::tie(m.starts, m.blocks); }
auto Fields(Is<Step> auto& m) {
  return std::tie(m.plan.copies, m.plan.tokens, m.plan.spans, m.plan.tables, m.plan.logit_rows,
                  m.plan.samples, m.plan.rollbacks, m.plan.earlier_drafts, m.plan.is_guessing);
}
auto Fields(Is<Copy> auto& m) { return std::tie(m.call, m.copies.direction, m.copies.ranges); }
auto Fields(Is<Adapter> auto& m) { return std::tie(m.call, m.slot, m.values); }
auto Fields(Is<Transfer> auto& m) { return std::tie(m.action, m.peer, m.address, m.pull, m.ranges); }
auto Fields(Is<Pulled> auto& m) { return std::tie(m.pull, m.path, m.error); }

template <typename T>
void Write(const T& value, std::string& out) {
  if constexpr (std::is_empty_v<T>) {
    return;
  } else if constexpr (kIsPlain<T> || Is<T, bool>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else if constexpr (!std::ranges::range<T>) {
    std::apply([&](const auto&... fields) { (Write(fields, out), ...); }, Fields(value));
  } else if constexpr (Write(uint64_t{value.size()}, out); kIsPlain<typename T::value_type>) {
    out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(typename T::value_type));
  } else {
    for (const auto& item : value) Write(item, out);
  }
}

bool Take(std::string_view& in, void* out, size_t bytes) {
  if (bytes > in.size()) return false;
  in.remove_prefix(in.copy(static_cast<char*>(out), bytes));
  return true;
}

template <typename T>
bool Read(std::string_view& in, T& value) {
  if constexpr (std::is_empty_v<T>) {
    return true;
  } else if constexpr (Is<T, bool>) {
    uint8_t byte = 0;
    if (!Read(in, byte)) return false;
    value = byte != 0;
    return true;
  } else if constexpr (kIsPlain<T>) {
    return Take(in, &value, sizeof(value));
  } else if constexpr (!std::ranges::range<T>) {
    return std::apply([&](auto&... fields) { return (Read(in, fields) && ...); }, Fields(value));
  } else {
    uint64_t size = 0;
    if (!Read(in, size) || size > in.size()) return false;
    value.resize(size);
    if constexpr (kIsPlain<typename T::value_type>) {
      return Take(in, value.data(), size * sizeof(typename T::value_type));
    } else {
      return std::ranges::all_of(value, [&](auto& item) { return Read(in, item); });
    }
  }
}

template <size_t... Kinds>
bool ReadKind(size_t kind, std::string_view& in, Message& message, std::index_sequence<Kinds...> /*all*/) {
  return ((kind == Kinds && Read(in, message.emplace<Kinds>())) || ...);
}

}  // namespace

std::string Encode(const Message& message) {
  std::string bytes(1, static_cast<char>(message.index()));
  std::visit([&](const auto& body) { Write(body, bytes); }, message);
  return bytes;
}

absl::StatusOr<Message> Decode(std::string_view bytes) {
  uint8_t kind = 0;
  Message message;
  if (Read(bytes, kind) &&
      ReadKind(kind, bytes, message, std::make_index_sequence<std::variant_size_v<Message>>()) &&
      bytes.empty())
    return message;
  return absl::DataLossError("it sent a message that this build cannot read");
}

}  // namespace baton::ranks
