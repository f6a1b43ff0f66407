#include "engine/backend/cpu/collectives.h"

#include <algorithm>

namespace baton::cpu {
namespace {

// Up to this many values, a second round of messages costs more than the bytes that it saves.
constexpr size_t kMostValuesInOneRound = 4096;

}  // namespace

void Collectives::Exchange(const Messages& sends, const Messages& receives) {
  if (status_.ok()) status_ = exchange_->Exchange(sends, receives);
}

void Collectives::Sum(std::span<float> values) {
  if (shard_.is_whole()) return;
  std::vector<std::span<float>> parts(shard_.ranks, values);
  if (shard_.ranks == 2 || values.size() <= kMostValuesInOneRound) return SumOwnPart(parts);

  for (int rank = 0; rank < shard_.ranks; ++rank) {
    const Interval part = Shard{rank, shard_.ranks}.Of(static_cast<int>(values.size()));
    parts[rank] = values.subspan(part.first, part.count);
  }
  SumOwnPart(parts);
  Exchange(WithEachOther(shard_, [&](int /*rank*/) { return parts[shard_.rank]; }),
           WithEachOther(shard_, [&](int rank) { return parts[rank]; }));
}

void Collectives::SumOwnPart(const std::vector<std::span<float>>& parts) {
  const std::span<float> own = parts[shard_.rank];
  terms_.resize(std::max(terms_.size(), own.size() * shard_.ranks));
  const auto term = [&](int rank) { return std::span(terms_).subspan(rank * own.size(), own.size()); };
  Exchange(WithEachOther(shard_, [&](int rank) { return parts[rank]; }), WithEachOther(shard_, term));
  if (!shard_.leads()) {
    std::ranges::copy(own, term(shard_.rank).begin());
    std::ranges::copy(term(0), own.begin());
  }
  for (int rank = 1; rank < shard_.ranks; ++rank)
    kernels_.add(term(rank).data(), static_cast<int>(own.size()), own.data());
}

void Collectives::GatherColumns(Rows rows, int num_rows, int width) {
  if (shard_.is_whole()) return;
  Messages sends;
  Messages receives;
  for (int row = 0; row < num_rows; ++row) {
    for (int rank = 1; rank < shard_.ranks; ++rank) {
      const Interval part = Shard{rank, shard_.ranks}.Of(width);
      const auto from = [&](int column) {
        return std::as_writable_bytes(std::span(rows[row] + column, part.count));
      };
      if (shard_.leads()) receives.push_back({rank, from(part.first)});
      if (rank == shard_.rank) sends.push_back({0, from(0)});
    }
  }
  Exchange(sends, receives);
}

void Collectives::MeetAndShare(std::span<std::byte> bytes) {
  if (shard_.is_whole()) return;
  if (!shard_.leads()) return Exchange({{0, {}}}, {{0, bytes}});
  Exchange({}, WithEachOther(shard_, [](int /*rank*/) { return std::span<std::byte>(); }));
  Exchange(WithEachOther(shard_, [&](int /*rank*/) { return bytes; }), {});
}

}  // namespace baton::cpu
