# Qwen3-8B with one GPU for each worker, from NVIDIA's device plug-in. A rollout needs one spare GPU for each role.
# KV crosses between these pods by TCP. rdma.yaml and shared-pod.yaml give it a fast path.
image:
  tag: 0.1.0-cuda

model:
  name: Qwen/Qwen3-8B

workers:
  device: cuda

prefill:
  replicas: 1
  kvOffloadingGiB: 32
  resources: &gpu
    requests: {cpu: "4", memory: 56Gi}
    limits: {cpu: "8", memory: 56Gi, nvidia.com/gpu: 1}
  tolerations: &tolerations
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

decode:
  replicas: 2
  kvOffloadingGiB: 32
  resources: *gpu
  tolerations: *tolerations
