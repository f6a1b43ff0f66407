# A Prometheus rule file, and the source of the chart's PrometheusRule. Every selector has job="baton", which the chart
# replaces with the release's own job and namespace. docs/metrics.md lists the labels that targets need.
groups:
  - name: baton
    rules:
      - alert: BatonNoRouter
        expr: absent(baton_requests_total{job="baton"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No router of {{ $labels.job }} can be scraped
          description: The service is down, or Prometheus cannot reach it. Check the routers' pods, then the scrape.

      - alert: BatonNoReadyDecodeWorker
        expr: baton_workers{job="baton", role="decode", state="ready"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Router {{ $labels.instance }} has no ready decode worker
          description: It can serve no request. `baton status` says what it knows of each worker.

      - alert: BatonNoReadyPrefillWorker
        expr: |
          baton_workers{job="baton", role="prefill", state="ready"} == 0
          and on (namespace, job) up{job="baton", component="prefill"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Router {{ $labels.instance }} has no ready prefill worker
          description: Decode workers compute the prompts, which stalls their streams. Check the prefill workers' logs.

      - alert: BatonWorkerIgnored
        expr: max by (namespace, job, model_name, role) (baton_workers{job="baton", state="ignored"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Routers ignore {{ $value }} {{ $labels.role }} workers
          description: They have another model than the routers, as after a rollout that stopped halfway.

      - alert: BatonTargetDown
        expr: up{job="baton"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} service at {{ $labels.instance }} cannot be scraped
          description: It is crashing, frozen or cut off. Check its pod's events and its last log.

      - alert: BatonWorkerStuck
        expr: baton_step_age_seconds{job="baton"} > 60
        labels: {severity: critical}
        annotations:
          summary: A step at {{ $labels.instance }} has run for {{ $value | humanizeDuration }}
          description: Its streams wait until --step-timeout-seconds moves them and ends the worker. Check its device.

      - alert: BatonRequestsFailing
        expr: |
          sum by (namespace, job, model_name) (rate(baton_requests_total{job="baton", code=~"5.."}[5m]))
          / sum by (namespace, job, model_name) (rate(baton_requests_total{job="baton"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail"
          description: The routers' logs have one line for each request, with its error.

      - alert: BatonOverloaded
        expr: |
          sum by (namespace, job, model_name) (rate(baton_requests_total{job="baton", code="429"}[5m]))
          / sum by (namespace, job, model_name) (rate(baton_requests_total{job="baton"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused with a 429"
          description: More wait than --max-queued-requests allows. Add workers of the role that has the queue.

      - alert: BatonSlowTransferPath
        expr: rate(baton_kv_transfer_bytes_total{job="baton", direction="received", path="tcp"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: KV reaches {{ $labels.instance }} over TCP
          description: Answers are right but late. Give the workers RDMA or a shared pod, or disable this alert.

      - alert: BatonHandoffsFailing
        expr: rate(baton_handoff_failures_total{job="baton"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Hand-offs keep failing at {{ $labels.instance }}
          description: It computes those prompts itself. Its log names the prefill worker and the cause.

      - alert: BatonKvCacheFull
        expr: max by (namespace, job, model_name) (vllm:kv_cache_usage_perc{job="baton"}) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the decode workers' KV is in use"
          description: Requests wait for blocks, and little is left for cached prefixes. Add decode workers.

      - alert: BatonPreempting
        expr: rate(baton_preemptions_total{job="baton"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The worker at {{ $labels.instance }} keeps preempting sequences
          description: They pause and are computed again. Add decode workers, or lower --max-num-seqs.

      - alert: BatonSpansDropped
        expr: rate(baton_dropped_spans_total{job="baton"}[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Router {{ $labels.instance }} drops trace spans
          description: The collector at --otlp-traces-endpoint is down or slow. Requests are not affected.
