#include "engine/backend/cuda/stream_ops.h"

#include <cstdint>

#include "base/status.h"

namespace baton::cuda {
namespace {

bool EndsStreams(Activation mixes) { return mixes.width == kStreams; }

void SurveyShapes(const StreamMixer& mixer, Activation streams, Activation hidden, Survey& survey) {
  if (mixer.mixing.streams != kStreams)
    survey.Lack("hc_mult = ", mixer.mixing.streams, "; it must be ", kStreams);
  if (hidden.width > kMaxStreamWidth)
    survey.Lack("hyper-connections with a hidden size of ", hidden.width, "; the most is ", kMaxStreamWidth);
  survey.RequireWidth("one stream", hidden, mixer.norm.size);
  survey.RequireWidth("the streams", streams, kStreams * hidden.width);
}

}  // namespace

void StreamOps::SurveyGatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams,
                                    Activation out, Survey& survey) {
  SurveyShapes(mixer, streams, out, survey);
  if (!EndsStreams(mixes)) survey.RequireEqual("the number of mixes", mixes.width, mixer.mixing.mixes());
  if (mixer.weight.format != MatrixFormat::kBf16) survey.Reject("the matrix of the mixes must be bf16");
  survey.RequireEqual("the row count of the mixes' matrix", mixer.weight.rows, mixes.width);
  survey.RequireEqual("the column count of the mixes' matrix", mixer.weight.columns, streams.width);
  survey.RequireEqual("the number of the mixes' biases", mixer.biases.size, mixes.width);
  survey.RequireEqual("the number of the mixes' scales", mixer.scales.size, EndsStreams(mixes) ? 1 : 3);
  survey.NeedScratch(survey.max_rows() * GatherWorkspaceFloats(out.width) * int64_t{sizeof(float)});
}

void StreamOps::SurveyScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                                     Activation streams, Survey& survey) {
  SurveyShapes(mixer, streams, update, survey);
  survey.RequireEqual("the number of mixes", mixes.width, mixer.mixing.mixes());
  scatters_ = true;
}

absl::Status StreamOps::Allocate(const BackendOptions& options, DeviceArena& arena, Stream /*stream*/) {
  if (!scatters_) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(weights_,
                        arena.Allocate<ScatterWeights>(options.limits.max_rows, "the streams' weights"));
  return absl::OkStatus();
}

void StreamOps::EnqueueGatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams,
                                     Activation out, Pass& pass) const {
  pass.Run("gathering streams", LaunchGatherStreams,
           {.streams = Values(streams),
            .rows = pass.rows(),
            .width = out.width,
            .mixing = mixer.mixing,
            .matrix = Values(mixer.weight),
            .scales = Floats(mixer.scales),
            .biases = Floats(mixer.biases),
            .norm = Values(mixer.norm),
            .norm_epsilon = mixer.norm_epsilon,
            .workspace = reinterpret_cast<float*>(pass.scratch()),
            .out = Values(out),
            .weights = EndsStreams(mixes) ? nullptr : weights_});
}

void StreamOps::EnqueueScatterStreams(const StreamMixer& /*mixer*/, Activation /*mixes*/, Activation update,
                                      Activation streams, Pass& pass) const {
  pass.Run("scattering streams", LaunchScatterStreams,
           {Values(streams), weights_, Values(update), pass.rows(), update.width});
}

}  // namespace baton::cuda
