// The production WorkerCore, with a fake model in place of its back end.
#pragma once

#include <chrono>

#include "engine/core/worker_core.h"
#include "tests/support/fake/fake_model.h"

namespace baton {

struct FakeWorker {
  struct Options {
    int kv_tokens = 512;
    int host_tokens = 0;
    int max_model_len = 256;
    int max_sequences = 8;
    int max_step_tokens = 16;
    int max_steps_in_flight = 2;
    bool prefix_caching = true;
    bool generated_differs = false;
    double lease_seconds = 30;
    double peer_timeout_seconds = 3;
    bool pages_state = false;
    Speculator::Options speculation;
    int guesses_miss_one_in = 0;  // With a drafting model. 0 is never.
    bool idles_long = false;      // Its steps say that the device idled for most of their time.

    KvLayout Layout() const { return FakeModel::Layout(kv_tokens, max_sequences, pages_state); }
    StepLimits Limits() const {
      return {.max_rows = max_step_tokens,
              .max_spans = max_sequences,
              .max_samples = kMaxChoices,
              .max_edits = (speculation.is_on() ? 10 : 2) * FakeModel::kVocabSize,
              .max_positions = max_model_len};
    }
  };

  explicit FakeWorker(const Options& options)
      : core(options.Layout(),
             {.scheduler = {.limits = options.Limits(),
                            .max_steps_in_flight = options.max_steps_in_flight,
                            .cache = {options.prefix_caching, options.generated_differs, options.host_tokens},
                            .speculation = options.speculation},
              .vocab_size = FakeModel::kVocabSize,
              .lease_seconds = options.lease_seconds,
              .peer_timeout_seconds = options.peer_timeout_seconds}),
        model(options.Layout(), options.Limits(), options.generated_differs, options.host_tokens) {
    model.SpoilOneGuessIn(options.guesses_miss_one_in);
    if (options.idles_long)
      model.ReportTimes(std::chrono::microseconds(100), std::chrono::microseconds(2000));
  }

  WorkerCore core;
  FakeModel model;
};

}  // namespace baton
