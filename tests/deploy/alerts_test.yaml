# Cases for `promtool test rules`. A sample is a minute. Each case has a series that must fire, and one that must not.
rule_files: [../../deploy/helm/baton/files/alerts.yaml]
tests:
  - name: the last router vanishes
    interval: 1m
    input_series:
      - {series: 'baton_requests_total{job="baton", instance="a"}', values: 0 stale}
      - {series: 'baton_requests_total{job="baton", instance="b"}', values: 0x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: BatonNoRouter}
      - eval_time: 13m
        alertname: BatonNoRouter
        exp_alerts:
          - exp_labels: {severity: critical, job: baton}
            exp_annotations:
              summary: No router of baton can be scraped
              description: The service is down, or Prometheus cannot reach it. Check the routers' pods, then the scrape.

  - name: one router loses its decode workers
    interval: 1m
    input_series:
      - {series: 'baton_workers{job="baton", instance="a", role="decode", state="ready"}', values: 2 0 2 0x5}
      - {series: 'baton_workers{job="baton", instance="b", role="decode", state="ready"}', values: 2x8}
      - {series: 'baton_workers{job="baton", instance="b", role="decode", state="lost"}', values: 0x8}
    alert_rule_test:
      - {eval_time: 4m, alertname: BatonNoReadyDecodeWorker}
      - eval_time: 5m
        alertname: BatonNoReadyDecodeWorker
        exp_alerts:
          - exp_labels: {severity: critical, job: baton, instance: a, role: decode, state: ready}
            exp_annotations:
              summary: Router a has no ready decode worker
              description: It can serve no request. `baton status` says what it knows of each worker.

  - name: prefill workers are missed only where some are deployed
    interval: 1m
    input_series:
      - series: baton_workers{job="baton", namespace="split", instance="a", role="prefill", state="ready"}
        values: 0x15
      - series: baton_workers{job="baton", namespace="unsplit", instance="b", role="prefill", state="ready"}
        values: 0x15
      - {series: 'up{job="baton", namespace="split", component="prefill"}', values: 1x15}
      - {series: 'up{job="baton", namespace="unsplit", component="decode"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: BatonNoReadyPrefillWorker}
      - eval_time: 10m
        alertname: BatonNoReadyPrefillWorker
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, namespace: split, instance: a, role: prefill, state: ready}
            exp_annotations:
              summary: Router a has no ready prefill worker
              description: Decode workers compute the prompts, which stalls their streams. Check the prefill workers' logs.

  - name: two routers ignore the same workers
    interval: 1m
    input_series:
      - {series: 'baton_workers{job="baton", instance="a", role="decode", state="ignored"}', values: 3x20}
      - {series: 'baton_workers{job="baton", instance="b", role="decode", state="ignored"}', values: 3x20}
      - {series: 'baton_workers{job="baton", instance="a", role="prefill", state="ignored"}', values: 1x5 0x14}
    alert_rule_test:
      - {eval_time: 14m, alertname: BatonWorkerIgnored}
      - eval_time: 15m
        alertname: BatonWorkerIgnored
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, role: decode}
            exp_annotations:
              summary: Routers ignore 3 decode workers
              description: They have another model than the routers, as after a rollout that stopped halfway.

  - name: a worker stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="baton", component="decode", instance="a"}', values: 1 0x15}
      - {series: 'up{job="other", component="decode", instance="b"}', values: 0x16}
    alert_rule_test:
      - {eval_time: 10m, alertname: BatonTargetDown}
      - eval_time: 11m
        alertname: BatonTargetDown
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, component: decode, instance: a}
            exp_annotations:
              summary: The decode service at a cannot be scraped
              description: It is crashing, frozen or cut off. Check its pod's events and its last log.

  - name: a step never ends
    interval: 1m
    input_series:
      - {series: 'baton_step_age_seconds{job="baton", instance="stuck"}', values: 0 30 90}
      - {series: 'baton_step_age_seconds{job="baton", instance="slow"}', values: 20 50 40}
    alert_rule_test:
      - {eval_time: 1m, alertname: BatonWorkerStuck}
      - eval_time: 2m
        alertname: BatonWorkerStuck
        exp_alerts:
          - exp_labels: {severity: critical, job: baton, instance: stuck}
            exp_annotations:
              summary: A step at stuck has run for 1m 30s
              description: Its streams wait until --step-timeout-seconds moves them and ends the worker. Check its device.

  - name: errors and refusals are counted apart, and clients' mistakes not at all
    interval: 1m
    input_series:
      - {series: 'baton_requests_total{job="baton", model_name="sick", code="200"}', values: 0+70x20}
      - {series: 'baton_requests_total{job="baton", model_name="sick", code="429"}', values: 0+25x20}
      - {series: 'baton_requests_total{job="baton", model_name="sick", code="503"}', values: 0+5x20}
      - {series: 'baton_requests_total{job="baton", model_name="well", code="400"}', values: 0+500x20}
      - {series: 'baton_requests_total{job="baton", model_name="well", code="429"}', values: 0+1x20}
      - {series: 'baton_requests_total{job="baton", model_name="well", code="503"}', values: 0+1x20}
      - {series: 'baton_requests_total{job="baton", model_name="idle", code="503"}', values: 7x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BatonRequestsFailing}
      - {eval_time: 10m, alertname: BatonOverloaded}
      - eval_time: 15m
        alertname: BatonRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: baton, model_name: sick}
            exp_annotations:
              summary: 5% of requests fail
              description: The routers' logs have one line for each request, with its error.
      - eval_time: 15m
        alertname: BatonOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, model_name: sick}
            exp_annotations:
              summary: 25% of requests are refused with a 429
              description: More wait than --max-queued-requests allows. Add workers of the role that has the queue.

  - name: KV takes TCP, and only its reader is named
    interval: 1m
    input_series:
      - series: baton_kv_transfer_bytes_total{job="baton", instance="a", direction="received", path="tcp"}
        values: 0+1000x20
      - series: baton_kv_transfer_bytes_total{job="baton", instance="b", direction="sent", path="tcp"}
        values: 0+1000x20
      - series: baton_kv_transfer_bytes_total{job="baton", instance="c", direction="received", path="rc"}
        values: 0+1000x20
      - series: baton_kv_transfer_bytes_total{job="baton", instance="c", direction="received", path="tcp"}
        values: 0 1000x19
    alert_rule_test:
      - {eval_time: 10m, alertname: BatonSlowTransferPath}
      - eval_time: 15m
        alertname: BatonSlowTransferPath
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, instance: a, direction: received, path: tcp}
            exp_annotations:
              summary: KV reaches a over TCP
              description: Answers are right but late. Give the workers RDMA or a shared pod, or disable this alert.

  - name: hand-offs fail once at one worker, and again and again at another
    interval: 1m
    input_series:
      - {series: 'baton_handoff_failures_total{job="baton", instance="once"}', values: 0 8x19}
      - {series: 'baton_handoff_failures_total{job="baton", instance="often"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: BatonHandoffsFailing}
      - eval_time: 11m
        alertname: BatonHandoffsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, instance: often}
            exp_annotations:
              summary: Hand-offs keep failing at often
              description: It computes those prompts itself. Its log names the prefill worker and the cause.

  - name: the pools fill, as two routers see
    interval: 1m
    input_series:
      - {series: 'vllm:kv_cache_usage_perc{job="baton", instance="a"}', values: 0.6x10 0.95x15}
      - {series: 'vllm:kv_cache_usage_perc{job="baton", instance="b"}', values: 0.6x10 0.95x15}
      - {series: 'baton_preemptions_total{job="baton", instance="full"}', values: 0x10 1+1x20}
      - {series: 'baton_preemptions_total{job="baton", instance="calm"}', values: 4x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: BatonKvCacheFull}
      - {eval_time: 25m, alertname: BatonPreempting}
      - eval_time: 21m
        alertname: BatonKvCacheFull
        exp_alerts:
          - exp_labels: {severity: warning, job: baton}
            exp_annotations:
              summary: 95% of the decode workers' KV is in use
              description: Requests wait for blocks, and little is left for cached prefixes. Add decode workers.
      - eval_time: 26m
        alertname: BatonPreempting
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, instance: full}
            exp_annotations:
              summary: The worker at full keeps preempting sequences
              description: They pause and are computed again. Add decode workers, or lower --max-num-seqs.

  - name: the collector stays down
    interval: 1m
    input_series:
      - {series: 'baton_dropped_spans_total{job="baton", instance="a"}', values: 0+50x20}
      - {series: 'baton_dropped_spans_total{job="baton", instance="b"}', values: 0 50x19}
    alert_rule_test:
      - {eval_time: 15m, alertname: BatonSpansDropped}
      - eval_time: 16m
        alertname: BatonSpansDropped
        exp_alerts:
          - exp_labels: {severity: info, job: baton, instance: a}
            exp_annotations:
              summary: Router a drops trace spans
              description: The collector at --otlp-traces-endpoint is down or slow. Requests are not affected.
