#include "services/bench_transfer/pool.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "absl/memory/memory.h"
#include "base/numbers.h"
#include "base/status.h"
#include "kv_transfer/ranges.h"

namespace baton::bench {
namespace {

constexpr uint64_t kPieceBytes = uint64_t{4} << 20;

// What a filled pool holds there, by SplitMix64. Both arguments are multiples of 8.
void Generate(uint64_t offset, uint64_t bytes, std::vector<uint64_t>& words) {
  words.resize(bytes / sizeof(uint64_t));
  uint64_t index = offset / sizeof(uint64_t);
  for (uint64_t& word : words) {
    word = ++index * 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    word ^= word >> 31;
  }
}

}  // namespace

std::vector<ByteRange> ShuffledBlocks(const Workload& workload) {
  const uint64_t block_bytes = workload.block_bytes;
  std::vector<uint64_t> places(workload.blocks);
  std::iota(places.begin(), places.end(), 0);
  std::mt19937 random(1);
  std::vector<ByteRange> ranges(places.size());
  do {
    std::ranges::shuffle(places, random);
    for (uint64_t i = 0; i < places.size(); ++i) {
      ranges[i] = {i * block_bytes, places[i] * block_bytes, block_bytes};
    }
  } while (MergeNeighbours(ranges).size() < ranges.size());
  return ranges;
}

absl::StatusOr<std::unique_ptr<Pool>> Pool::Allocate(const Workload& workload, bool on_gpu) {
  auto pool = absl::WrapUnique(new Pool);
  void* data = nullptr;
  if (on_gpu) {
    ABSL_ASSIGN_OR_RETURN(pool->gpu_, GpuContext::MakeCurrent(workload.gpu_index));
    ABSL_RETURN_IF_ERROR(pool->gpu_->Call("cuMemAlloc_v2", &data, workload.bytes()));
  } else {
    data = std::malloc(workload.bytes());
  }
  if (data == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", HumanBytes(workload.bytes()), "; lower --blocks or --block-bytes"));
  }
  pool->memory_ = {{static_cast<std::byte*>(data), workload.bytes()}, on_gpu, workload.gpu_index};
  return pool;
}

Pool::~Pool() {
  if (gpu_ != nullptr) {
    gpu_->Try("cuMemFree_v2", memory_.bytes.data());
  } else {
    std::free(memory_.bytes.data());
  }
}

absl::Status Pool::Fill() {
  std::vector<uint64_t> words;
  for (uint64_t offset = 0; offset < memory_.bytes.size(); offset += kPieceBytes) {
    const uint64_t bytes = std::min(kPieceBytes, memory_.bytes.size() - offset);
    Generate(offset, bytes, words);
    ABSL_RETURN_IF_ERROR(Copy(&memory_.bytes[offset], words.data(), bytes));
    ABSL_RETURN_IF_ERROR(Await());
  }
  return absl::OkStatus();
}

absl::Status Pool::Clear() {
  if (gpu_ == nullptr) {
    std::memset(memory_.bytes.data(), 0, memory_.bytes.size());
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(
      gpu_->Call("cuMemsetD8Async", memory_.bytes.data(), uint8_t{0}, memory_.bytes.size(), gpu_->stream()));
  return Await();
}

absl::Status Pool::Verify(std::span<const ByteRange> ranges) const {
  std::vector<uint64_t> expected;
  std::vector<uint64_t> actual;
  for (std::deque<ByteRange> left(ranges.begin(), ranges.end()); !left.empty();) {
    const ByteRange piece = TakeFront(left, kPieceBytes);
    Generate(piece.source_offset, piece.bytes, expected);
    actual.resize(expected.size());
    ABSL_RETURN_IF_ERROR(Copy(actual.data(), &memory_.bytes[piece.destination_offset], piece.bytes));
    ABSL_RETURN_IF_ERROR(Await());
    if (actual != expected) {
      return absl::DataLossError(absl::StrCat("the ", piece.bytes, " bytes at offset ",
                                              piece.destination_offset, " differ from their source"));
    }
  }
  return absl::OkStatus();
}

absl::Status Pool::CopyFrom(const Pool& source, int times) {
  for (int i = 0; i < times; ++i) {
    ABSL_RETURN_IF_ERROR(Copy(memory_.bytes.data(), source.memory_.bytes.data(), memory_.bytes.size()));
  }
  return Await();
}

absl::Status Pool::Copy(void* destination, const void* source, size_t bytes) const {
  if (gpu_ != nullptr) return gpu_->Call("cuMemcpyAsync", destination, source, bytes, gpu_->stream());
  std::memcpy(destination, source, bytes);
  return absl::OkStatus();
}

absl::Status Pool::Await() const { return gpu_ != nullptr ? gpu_->AwaitStream() : absl::OkStatus(); }

}  // namespace baton::bench
