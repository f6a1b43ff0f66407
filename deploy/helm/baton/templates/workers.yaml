{{- /* Takes a scope. */}}
{{- define "baton.workerContainer" -}}
{{- $workers := .root.Values.workers }}
{{- $settings := get .root.Values .component }}
{{- $gpus := int .root.Values.sharedPod.gpus -}}
- name: {{ .component }}
  {{- include "baton.image" .root | nindent 2 }}
  command: [baton-{{ .component }}]
  args:
    {{- include "baton.commonArgs" .root | nindent 4 }}
    - --host=$(POD_IP)
    - --port={{ include "baton.grpcPort" .component }}
    - --metrics-port={{ include "baton.httpPort" .component }}
    {{- if eq $gpus 2 }}
    - --device=cuda:{{ eq .component "prefill" | ternary 0 1 }}
    {{- else }}
    - --device={{ $workers.device }}
    {{- end }}
    {{- if eq $gpus 1 }}
    - --colocated-workers=2
    {{- end }}
    - --kv-transport={{ $workers.kvTransport }}
    {{- if $workers.kvRequireFastPath }}
    - --kv-require-fast-path
    {{- end }}
    {{- with $workers.maxModelLen }}
    - --max-model-len={{ int . }}
    {{- end }}
    {{- with $settings.kvCacheTokens }}
    - --kv-cache-tokens={{ int . }}
    {{- end }}
    {{- with $settings.kvOffloadingGiB }}
    - --kv-offloading-size={{ toJson . }}
    {{- end }}
    - --drain-timeout-seconds={{ int $workers.drainTimeoutSeconds }}
    {{- include "baton.items" $workers.extraArgs | nindent 4 }}
    {{- include "baton.items" $settings.extraArgs | nindent 4 }}
  env:
    {{- include "baton.commonEnv" .root | nindent 4 }}
    {{- include "baton.items" $workers.extraEnv | nindent 4 }}
    {{- include "baton.items" $settings.extraEnv | nindent 4 }}
  ports:
    - name: {{ .component }}-grpc
      containerPort: {{ include "baton.grpcPort" .component }}
    - name: {{ .component }}-http
      containerPort: {{ include "baton.httpPort" .component }}
  startupProbe:
    httpGet: {path: /health, port: {{ .component }}-http}
    periodSeconds: 2
    timeoutSeconds: 5
    failureThreshold: {{ div (add1 $workers.startupTimeoutSeconds) 2 }}
  readinessProbe:
    httpGet: {path: /health, port: {{ .component }}-http}
    periodSeconds: 5
    timeoutSeconds: 5
  livenessProbe:
    httpGet: {path: /live, port: {{ .component }}-http}
    periodSeconds: 10
    timeoutSeconds: 5
    failureThreshold: 6
  terminationMessagePolicy: FallbackToLogsOnError
  {{- $resources := $settings.resources | default dict | deepCopy }}
  {{- if $gpus }}
  {{- $_ := set $resources "claims" (list (dict "name" "gpus")) }}
  {{- end }}
  resources:
    {{- toYaml $resources | nindent 4 }}
  securityContext:
    {{- toYaml $workers.securityContext | nindent 4 }}
  volumeMounts:
    {{- include "baton.commonMounts" .root | nindent 4 }}
    - name: shm
      mountPath: /dev/shm
    {{- include "baton.items" $settings.extraVolumeMounts | nindent 4 }}
{{- end }}

{{- $shared := .Values.sharedPod }}
{{- range $component := include "baton.deployed" . | fromJsonArray | rest }}
{{- $roles := ternary (list "decode" "prefill") (list $component) $shared.enabled }}
---
{{ include "baton.deploymentHead" (dict "root" $ "component" $component) }}
      terminationGracePeriodSeconds: {{ add $.Values.workers.drainTimeoutSeconds 10 }}
      {{- if $shared.enabled }}
      shareProcessNamespace: true
      {{- end }}
      {{- if $shared.gpus }}
      resourceClaims:
        - name: gpus
          resourceClaimTemplateName: {{ include "baton.gpuClaimName" $ }}
      {{- end }}
      containers:
        {{- range $roles }}
        {{- include "baton.workerContainer" (dict "root" $ "component" .) | nindent 8 }}
        {{- end }}
      volumes:
        {{- include "baton.commonVolumes" $ | nindent 8 }}
        - name: shm
          emptyDir:
            medium: Memory
            sizeLimit: {{ quote $.Values.workers.shmSize }}
        {{- $extraVolumes := list }}
        {{- range $roles }}
        {{- $extraVolumes = concat $extraVolumes ((get $.Values .).extraVolumes | default list) | uniq }}
        {{- end }}
        {{- include "baton.items" $extraVolumes | nindent 8 }}
{{- end }}
