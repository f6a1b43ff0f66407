{{- range $component := include "baton.deployed" . | fromJsonArray }}
{{- $scope := dict "root" $ "component" $component }}
{{- $budget := (get $.Values $component).disruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "baton.metadata" $scope | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $budget.maxUnavailable }}
  # A pod that cannot load its model serves nobody, and must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "baton.selector" $scope | nindent 6 }}
{{- end }}
{{- end }}
