{{- /* The labels that the dashboards, the alerts and the autoscalers select by. The operator adds namespace and pod. */}}
{{- define "baton.relabelings" -}}
- action: replace
  targetLabel: job
  replacement: {{ include "baton.fullname" . | quote }}
- action: replace
  targetLabel: component
  sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
- action: replace
  targetLabel: model_name
  replacement: {{ include "baton.literal" (include "baton.modelName" .) | quote }}
{{- end }}

{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- $tls := $.Values.tls }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "baton.metadata" (dict "root" $ "name" (include "baton.fullname" $) "labels" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "baton.releaseSelector" $ | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .interval }}
      {{- if $tls.server.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "baton.tlsHostname" $ | quote }}
        {{- with $tls.server.caKey }}
        ca:
          secret: {name: {{ quote $tls.server.secretName }}, key: {{ quote . }}}
        {{- end }}
        {{- with $tls.client.secretName }}
        cert:
          secret: {name: {{ quote . }}, key: tls.crt}
        keySecret: {name: {{ quote . }}, key: tls.key}
        {{- end }}
      {{- end }}
      # Most of a router's metrics have a model_name of their own.
      honorLabels: true
      relabelings:
        {{- include "baton.relabelings" $ | nindent 8 }}
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        {{- include "baton.relabelings" $ | nindent 8 }}
{{- end }}
{{- end }}
