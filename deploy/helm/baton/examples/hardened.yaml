# Everything that production adds, whatever the device. It can follow gpu.yaml or rdma.yaml, with a second -f.
# It needs these Secrets and the claim, the Prometheus Operator, and prometheus-adapter. docs/deployment.md says how.
model:
  tokenSecret: {name: hugging-face}
  cacheVolume:
    persistentVolumeClaim: {claimName: models}

apiKeySecret: {name: baton-api-key}

tls:
  server: {secretName: baton-server-tls}
  client: {secretName: baton-client-tls}
  cluster: {secretName: baton-cluster-tls}

logFormat: json

networkPolicy:
  clientsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: gateway}
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

prefill:
  autoscaling: {enabled: true}
decode:
  autoscaling: {enabled: true}

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
