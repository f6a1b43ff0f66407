#include "engine/model/weights.h"

#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "base/status.h"

namespace baton {
namespace {

int64_t CountRows(const WeightSpec& weight) {
  int64_t rows = 0;
  for (const TensorSpec& part : weight.parts) rows += part.shape.front();
  return rows;
}

int64_t CountColumns(const WeightSpec& weight) {
  const std::vector<int64_t>& shape = weight.parts.front().shape;
  return shape.size() == 2 ? shape.back() : 1;
}

absl::Status Load(const WeightSpec& weight, std::span<const HostTensor> parts, Backend& backend) {
  if (Matrix* const* matrix = std::get_if<Matrix*>(&weight.target)) {
    ABSL_ASSIGN_OR_RETURN(**matrix, backend.LoadMatrix(parts));
  } else if (Vector* const* vector = std::get_if<Vector*>(&weight.target)) {
    ABSL_ASSIGN_OR_RETURN(**vector, backend.LoadVector(parts));
  } else {
    ABSL_ASSIGN_OR_RETURN(*std::get<std::optional<Vector>*>(weight.target), backend.LoadVector(parts));
  }
  return absl::OkStatus();
}

absl::Status LoadDummy(const WeightSpec& weight, uint64_t seed, Backend& backend) {
  const auto rows = static_cast<int>(CountRows(weight));
  const auto columns = static_cast<int>(CountColumns(weight));
  if (Matrix* const* matrix = std::get_if<Matrix*>(&weight.target)) {
    // Values uniform in +-a have variance a^2 / 3, and an output sums `columns` of them.
    const float amplitude = weight.dummy_gain * std::sqrt(3.0F / static_cast<float>(columns));
    ABSL_ASSIGN_OR_RETURN(**matrix, backend.RandomMatrix(rows, columns, amplitude, seed));
    return absl::OkStatus();
  }
  const std::vector<float> values(rows, weight.dummy_gain);
  const HostTensor tensor{DType::kF32, 1, rows, reinterpret_cast<const std::byte*>(values.data())};
  return Load(weight, {&tensor, 1}, backend);
}

// Like transformers, Baton ignores tensors that the config does not call for. They may mean a wrong config.
void WarnOfUnusedTensors(const WeightTable& table, const Checkpoint& checkpoint) {
  // Exporters often leave a copy of a tied head, and older ones the RoPE frequencies.
  absl::flat_hash_set<std::string_view> expected = {"lm_head.weight"};
  for (const WeightSpec& weight : table) {
    for (const TensorSpec& part : weight.parts) expected.insert(part.name);
  }
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!expected.contains(name) && !name.ends_with(".inv_freq")) unused.push_back(name);
  }
  if (unused.empty()) return;
  LOG(WARNING) << "config.json does not call for " << unused.size()
               << " of the checkpoint's tensors, such as " << unused.front() << "; they are ignored";
}

}  // namespace

int64_t CountParameters(const WeightTable& table) {
  int64_t count = 0;
  for (const WeightSpec& weight : table) count += CountRows(weight) * CountColumns(weight);
  return count;
}

absl::Status LoadWeights(const WeightTable& table, const Checkpoint& checkpoint, Backend& backend) {
  // A fault in the last tensor should not wait for all the others to be read.
  std::vector<std::vector<HostTensor>> parts(table.size());
  for (size_t i = 0; i < table.size(); ++i) {
    for (const TensorSpec& part : table[i].parts) {
      ABSL_ASSIGN_OR_RETURN(parts[i].emplace_back(), checkpoint.Get(part.name, part.shape));
    }
  }
  WarnOfUnusedTensors(table, checkpoint);

  for (size_t i = 0; i < table.size(); ++i) {
    ABSL_RETURN_IF_ERROR(WithContext(Load(table[i], parts[i], backend), "loading " + table[i].parts[0].name));
  }
  return absl::OkStatus();
}

absl::Status LoadDummyWeights(const WeightTable& table, Backend& backend) {
  for (size_t i = 0; i < table.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        WithContext(LoadDummy(table[i], i + 1, backend), "making " + table[i].parts[0].name));
  }
  return absl::OkStatus();
}

}  // namespace baton
