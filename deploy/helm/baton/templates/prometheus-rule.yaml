{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- /* Each release has its own rules, which see only its own pods. */}}
{{- $ours := printf "namespace=%q, job=%q" $.Release.Namespace (include "baton.fullname" $) }}
{{- $group := ($.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
{{- $disabled := .disabledAlerts | default list }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $names = append $names .alert }}
{{- if not (has .alert $disabled) }}
{{- $rules = append $rules (set . "expr" (replace "job=\"baton\"" $ours .expr)) }}
{{- end }}
{{- end }}
{{- range $disabled }}
{{- if not (has . $names) }}
{{- fail (printf "prometheusRule.disabledAlerts holds %q but the alerts are %s" . (join ", " $names)) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "baton.metadata" (dict "root" $ "name" (include "baton.fullname" $) "labels" .labels) | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
