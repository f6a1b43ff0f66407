// Sizes and fills the weights of a WeightTable.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/model/checkpoint.h"
#include "engine/model/quantization.h"
#include "engine/model/weight_table.h"

namespace baton {

// These go by the config alone. Whatever is not quantised counts as bf16.
uint64_t CountBytes(const WeightTable& table, const Quantization& quantization);
std::string DescribeFormats(const WeightTable& table, const Quantization& quantization);
// Whether each format can be cut where the table cuts it.
absl::Status CheckCuts(const WeightTable& table, const Quantization& quantization);

// Each fills every target. A null `checkpoint` stands for dummy weights.
absl::Status LoadWeights(const WeightTable& table, const Quantization& quantization,
                         const Checkpoint* checkpoint, Backend& backend);
absl::Status LoadDummyWeights(const WeightTable& table, const Quantization& quantization, Backend& backend);

// For both of those: fills a target that is a vector or a number.
absl::Status LoadValues(const WeightSpec& weight, std::span<const HostTensor> parts, Backend& backend);

// Like transformers, Baton ignores tensors that the config does not call for. They may mean a wrong config.
void WarnOfUnusedTensors(const WeightTable& table, const Checkpoint& checkpoint,
                         absl::FunctionRef<bool(std::string_view name)> is_expected);

}  // namespace baton
