# Values for the prometheus-community/prometheus-adapter chart. They give Baton's autoscalers their two metrics, for
# every release in the cluster. Set prometheus.url beside them.
rules:
  custom:
    - name: {as: baton_prefill_queued_tokens}
      seriesQuery: baton_queued_tokens{component="prefill",namespace!="",pod!=""}
      resources: &pods
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      # A queue comes and goes between two scrapes.
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(baton_queued_tokens{component="prefill",<<.LabelMatchers>>}[1m]))
    - name: {as: baton_decode_kv_usage}
      seriesQuery: baton_kv_blocks{component="decode",namespace!="",pod!=""}
      resources: *pods
      # A worker that is loading has no blocks, and then no value.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (avg_over_time(baton_kv_blocks{component="decode",state="in_use",<<.LabelMatchers>>}[1m]))
        / (sum by (<<.GroupBy>>) (baton_kv_blocks{component="decode",<<.LabelMatchers>>}) > 0)
