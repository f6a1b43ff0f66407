// `baton bench kernels`: each hot kernel against its roofline and, for products, against cuBLASLt.
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "base/json.h"
#include "engine/backend/cuda/gpu.h"
#include "services/bench_kernels/cuda/suites.h"
#include "services/common/flags.h"
#include "services/common/process.h"

namespace baton::cuda {
namespace {

struct Suite {
  std::string_view name;
  absl::Status (*measure)(Device&, Report);
};

constexpr std::array kSuites = {Suite{"products", MeasureProducts},
                                Suite{"attention", MeasureAttention},
                                Suite{"rowwise", MeasureRowwise},
                                Suite{"sampling", MeasureSampling},
                                Suite{"experts", MeasureExperts},
                                Suite{"packed", MeasurePackedProducts},
                                Suite{"latent", MeasureLatentAttention},
                                Suite{"sparse", MeasureSparseAttention},
                                Suite{"top_k", MeasureTopK},
                                Suite{"streams", MeasureStreams}};

struct Options {
  int gpu_index = 0;
  std::string suite = "all";
  std::string json_file;
};

Options ParseFlags(int argc, const char* const* argv) {
  Options options;
  std::vector<std::string> names = {options.suite};
  for (const Suite& suite : kSuites) names.emplace_back(suite.name);
  FlagSet flags("baton bench kernels",
                "Times the GPU's kernels at real models' shapes. Needs 33 GiB of its memory.");
  flags.Add("--gpu", &options.gpu_index, "The GPU to use").AtLeast(0);
  flags.Add("--suite", &options.suite, "Which kernels").OneOf(names);
  flags.Add("--json", &options.json_file, "File that also gets the results");
  flags.Refuse("--url", "this benchmark uses a GPU of this machine, and needs no cluster");
  flags.ParseOrExit(argc, argv);
  return options;
}

// Prints a line of the table, and returns the same as JSON.
Json Show(const Measurement& measured, const Ceilings& ceilings) {
  const double peak_flops = measured.computes_in_fp8 ? ceilings.fp8_flops : ceilings.bf16_flops;
  const double floor =
      std::max(measured.bytes / ceilings.bytes_per_second, peak_flops > 0 ? measured.flops / peak_flops : 0);
  const double gb_per_s = measured.bytes / measured.seconds / 1e9;
  const double tflops = measured.flops / measured.seconds / 1e12;
  const double speed_up = measured.baseline_seconds / measured.seconds;
  absl::PrintF("%-31s %9.1f %6.0f %8s %8.1f%% %9s  %s\n", measured.kernel, measured.seconds * 1e6, gb_per_s,
               tflops > 0 ? absl::StrFormat("%.0f", tflops) : "-", 100 * floor / measured.seconds,
               speed_up > 0 ? absl::StrFormat("%.2f x", speed_up) : "-", measured.shape);
  std::fflush(stdout);
  return {{"kernel", measured.kernel},
          {"shape", measured.shape},
          {"us", measured.seconds * 1e6},
          {"gb_per_s", gb_per_s},
          {"tflops", tflops},
          {"of_roofline", floor / measured.seconds},
          {"times_cublaslt", speed_up > 0 ? Json(speed_up) : Json()}};
}

absl::StatusOr<Json> Measure(const Options& options) {
  ABSL_ASSIGN_OR_RETURN(const Gpu gpu, FindGpu(options.gpu_index));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(gpu.index), "opening the GPU"));
  ABSL_ASSIGN_OR_RETURN(const OwnedStream stream, NewStream());
  const auto with_device = [&](auto measure) {
    Device device(gpu.Describe(stream.get()));
    return measure(device);
  };
  ABSL_ASSIGN_OR_RETURN(const Ceilings ceilings, with_device(MeasureCeilings));
  absl::PrintF("%s reads %.0f GB/s, and cuBLASLt reaches %.0f TFLOP/s in bf16 and %.0f in FP8.\n\n", gpu.name,
               ceilings.bytes_per_second / 1e9, ceilings.bf16_flops / 1e12, ceilings.fp8_flops / 1e12);
  absl::PrintF("%-31s %9s %6s %8s %9s %9s  %s\n", "KERNEL", "us", "GB/s", "TFLOP/s", "ROOFLINE", "cuBLASLt",
               "ROWS OR CASE");

  Json kernels = Json::array();
  const auto report = [&](const Measurement& measured) { kernels.push_back(Show(measured, ceilings)); };
  for (const Suite& suite : kSuites) {
    if (options.suite != "all" && options.suite != suite.name) continue;
    ABSL_RETURN_IF_ERROR(with_device([&](Device& device) { return suite.measure(device, report); }));
  }
  return Json{{"format_version", 1},
              {"gpu", gpu.name},
              {"read_gb_per_s", ceilings.bytes_per_second / 1e9},
              {"bf16_tflops", ceilings.bf16_flops / 1e12},
              {"fp8_tflops", ceilings.fp8_flops / 1e12},
              {"kernels", kernels}};
}

absl::Status Run(const Options& options) {
  const auto cannot_write = [&] {
    return absl::ErrnoToStatus(errno, "cannot write --json " + options.json_file);
  };
  std::ofstream file;
  if (!options.json_file.empty()) file.open(options.json_file);
  if (!file) return cannot_write();
  ABSL_ASSIGN_OR_RETURN(const Json results, Measure(options));
  if (file.is_open() && !(file << results.dump(1) << '\n' << std::flush)) return cannot_write();
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::cuda

int main(int argc, char** argv) {
  baton::InitProcess("baton");
  const absl::Status status = baton::cuda::Run(baton::cuda::ParseFlags(argc, argv));
  if (!status.ok()) baton::ExitWithError(status);
  return 0;
}
