# Qwen3-8B with a prefill and a decode worker in each pod, on two GPUs of one node, with KV over cuda_ipc.
# It needs Kubernetes 1.34 and NVIDIA's DRA driver, because both containers must see both GPUs.
image:
  tag: 0.1.0-cuda

model:
  name: Qwen/Qwen3-8B

sharedPod:
  enabled: true
  gpus: 2

workers:
  device: cuda
  # No KV crosses to another pod by TCP.
  kvRequireFastPath: true

prefill:
  resources: &resources
    requests: {cpu: "4", memory: 24Gi}
    limits: {cpu: "8", memory: 24Gi}

decode:
  replicas: 2
  resources: *resources
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
