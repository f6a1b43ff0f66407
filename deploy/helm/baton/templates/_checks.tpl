{{/* Refuses values that the schema cannot, because they are wrong only together. */}}
{{- define "baton.checkValues" -}}
{{- $v := .Values }}
{{- if and $v.tls.client.secretName (not $v.tls.server.secretName) }}
{{- fail "tls.client.secretName is set but tls.server.secretName is not; client certificates need TLS, so set both" }}
{{- end }}
{{- if and $v.sharedPod.enabled (not $v.prefill.enabled) }}
{{- fail "sharedPod.enabled is true but prefill.enabled is false; a shared pod holds a worker of each role" }}
{{- end }}
{{- if and $v.sharedPod.enabled $v.prefill.autoscaling.enabled }}
{{- fail "prefill.autoscaling.enabled is true but a shared pod scales as one; use decode.autoscaling" }}
{{- end }}
{{- if and $v.sharedPod.gpus (not $v.sharedPod.enabled) }}
{{- fail "sharedPod.gpus is set but sharedPod.enabled is false; ask for a separate worker's GPU in its resources" }}
{{- end }}
{{- if and $v.serviceMonitor.enabled $v.networkPolicy.enabled $v.networkPolicy.clientsFrom (not $v.networkPolicy.metricsFrom) }}
{{- fail "networkPolicy.clientsFrom would keep Prometheus from the routers; name it in networkPolicy.metricsFrom" }}
{{- end }}
{{- if eq $v.workers.device "cpu" }}
{{- if $v.sharedPod.gpus }}
{{- fail "sharedPod.gpus is set but workers.device is cpu; set it to cuda" }}
{{- end }}
{{- if eq $v.workers.kvTransport "nccl" }}
{{- fail "workers.kvTransport is nccl but workers.device is cpu; NCCL needs a GPU, so use ucx" }}
{{- end }}
{{- end }}
{{- range $role := include "baton.roles" . | fromJsonArray }}
{{- $settings := get $v $role }}
{{- $ranks := int ($settings.tensorParallelSize | default 1) }}
{{- $nodes := int ($settings.nodes | default 1) }}
{{- if mod $ranks $nodes }}
{{- fail (printf "%s.tensorParallelSize is %d but must be a multiple of %s.nodes, which is %d" $role $ranks $role $nodes) }}
{{- end }}
{{- $gpus := dig "limits" "nvidia.com/gpu" 0 ($settings.resources | default dict) | int }}
{{- if and (gt $ranks 1) (hasPrefix "cuda" $v.workers.device) (lt $gpus (div $ranks $nodes)) }}
{{- fail (printf "%s has %d ranks in each pod but %s.resources.limits has %d of nvidia.com/gpu; each rank needs one" $role (div $ranks $nodes) $role $gpus) }}
{{- end }}
{{- if and (gt $ranks 1) (eq $v.workers.kvTransport "nccl") }}
{{- fail (printf "%s.tensorParallelSize is %d but workers.kvTransport is nccl, which serves only workers of one rank; use ucx" $role $ranks) }}
{{- end }}
{{- if and (gt $nodes 1) $v.sharedPod.enabled }}
{{- fail (printf "%s.nodes is %d but sharedPod.enabled is true; a shared pod is on one node" $role $nodes) }}
{{- end }}
{{- /* Its pods' labels hold the name, two indices and a hash, in 63 characters. */}}
{{- $group := include "baton.groupName" (dict "root" $ "component" $role) }}
{{- if and (gt $nodes 1) (gt (len $group) 46) }}
{{- fail (printf "%s.nodes needs a LeaderWorkerSet, but its name %s has over 46 characters; set a shorter fullnameOverride" $role $group) }}
{{- end }}
{{- with $settings.autoscaling }}
{{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
{{- fail (printf "%s.autoscaling.minReplicas is %d but maxReplicas is %d; raise maxReplicas" $role (int .minReplicas) (int .maxReplicas)) }}
{{- end }}
{{- end }}
{{- if and (eq $v.workers.device "cpu") $gpus }}
{{- fail (printf "%s.resources asks for a GPU but workers.device is cpu; set it to cuda" $role) }}
{{- end }}
{{- end }}
{{- end }}
