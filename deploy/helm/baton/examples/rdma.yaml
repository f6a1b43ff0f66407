# Qwen3-8B on GPUs in several machines, with KV over InfiniBand or RoCE.
# rdma/rdma_shared_device_a is the name in the NVIDIA Network Operator's examples: use your device plug-in's.
image:
  tag: 0.1.0-cuda

model:
  name: Qwen/Qwen3-8B

workers:
  device: cuda
  # A worker that finds no RDMA device exits, instead of serving slowly.
  kvRequireFastPath: true
  # Registering the pool needs IPC_LOCK, and Kubernetes gives added capabilities only to root. So the namespace must
  # allow privileged pods. If your container runtime has LimitMEMLOCK=infinity, remove this block instead.
  securityContext:
    runAsNonRoot: false
    runAsUser: 0
    capabilities:
      add: [IPC_LOCK]

prefill:
  replicas: 2
  resources: &gpu
    requests: {cpu: "4", memory: 24Gi}
    limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: 1, rdma/rdma_shared_device_a: 1}
  tolerations: &tolerations
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # RoCE also needs an address on the RDMA network, from Multus:
  # podAnnotations: {k8s.v1.cni.cncf.io/networks: rdma-net}

decode:
  replicas: 4
  resources: *gpu
  tolerations: *tolerations
