{{- $scope := dict "root" . "component" "router" }}
{{- $service := .Values.router.service }}
{{- $plain := empty .Values.tls.server.secretName }}
apiVersion: v1
kind: Service
metadata:
  {{- include "baton.metadata" (merge (dict "name" (include "baton.fullname" .) "annotations" $service.annotations) $scope) | nindent 2 }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "baton.selector" $scope | nindent 4 }}
  ports:
    - name: http
      port: {{ int $service.httpPort }}
      targetPort: http
      appProtocol: {{ ternary "http" "https" $plain }}
    - name: grpc
      port: {{ int $service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ ternary "kubernetes.io/h2c" "tls" $plain }}
{{- range $role := include "baton.roles" . | fromJsonArray }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "baton.metadata" (dict "root" $ "component" $role) | nindent 2 }}
spec:
  # Routers dial every address. Workers say for themselves whether they are loading or draining, and stay resolvable.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "baton.selector" (dict "root" $ "component" (ternary "decode" $role $.Values.sharedPod.enabled)) | nindent 4 }}
  ports:
    - name: grpc
      port: {{ include "baton.grpcPort" $role }}
      targetPort: {{ $role }}-grpc
    - name: metrics
      port: {{ include "baton.httpPort" $role }}
      targetPort: {{ $role }}-http
{{- end }}
